"""Seeded simulations of whole rollouts, judged by the shipped analyzers and by other rules."""
