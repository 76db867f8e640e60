"""What a rule's expression reads and costs, and the values that it is given."""
