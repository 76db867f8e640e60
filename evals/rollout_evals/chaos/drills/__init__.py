"""The drills: what each does to a copy, and how what was observed is judged."""
