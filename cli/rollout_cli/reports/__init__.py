"""What the commands found, as tables, JSON, JUnit XML and HTML."""
