"""Agents in this process: an SDK handler or Worker, a Strands Agent, a LangGraph graph."""
