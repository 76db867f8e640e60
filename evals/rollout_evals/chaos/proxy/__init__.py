"""The fault proxy: a sidecar between a copy and its dependencies."""
