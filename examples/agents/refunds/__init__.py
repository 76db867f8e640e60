"""A Strands agent on Bedrock, whose tool fails safe through the SDK."""

from refunds.agent import build_agent

__all__ = ["build_agent"]
