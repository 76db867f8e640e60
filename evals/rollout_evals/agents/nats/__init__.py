"""An agent that is running somewhere, reached through its subject."""

from rollout_evals.agents.nats.agent import NatsAgent
from rollout_evals.agents.nats.subjects import SubjectError

__all__ = ["NatsAgent", "SubjectError"]
