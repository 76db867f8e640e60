"""Running a suite against the check track, in the background."""
