"""Sessions: running a graph, recording the run and replaying it."""
