"""Running a graph: recording its work and replaying it."""
