"""Chaos drills: faults are injected into a copy of an agent, and its behaviour is judged."""
