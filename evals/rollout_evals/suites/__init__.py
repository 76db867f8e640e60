"""A suite: what a user writes once, for a pull request and for the cluster."""
