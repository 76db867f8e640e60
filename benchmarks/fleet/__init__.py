"""The benchmark of many rollouts on one operator and one router."""
