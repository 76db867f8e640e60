"""Tier 2: a model as judge, and how far it can be trusted."""
