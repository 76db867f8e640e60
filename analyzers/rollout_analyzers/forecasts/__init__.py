"""How long a verdict will take, found by showing the analyzers the evidence that is to come."""
