"""The two drills that can run on real objects, each of which must have opted in."""
