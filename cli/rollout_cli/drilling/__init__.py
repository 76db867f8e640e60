"""What `chaos run` does in Kubernetes and NATS. The drills themselves are in `rollout_evals`."""
