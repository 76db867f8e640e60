"""What a suite can run against."""
