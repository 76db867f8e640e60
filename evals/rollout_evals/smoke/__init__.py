"""Checks that every agent can pass with no configuration, credentials or model."""
