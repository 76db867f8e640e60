"""Checks of what an agent does: smoke checks, suites of scenarios, and judges."""
