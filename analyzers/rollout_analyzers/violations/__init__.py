"""A suite's rules on real tasks: the metric `ruleViolations`."""
