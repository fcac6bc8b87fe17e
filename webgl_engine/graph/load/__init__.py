"""From a file, bytes or a message to a checked graph."""
