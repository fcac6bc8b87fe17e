"""The rewrites of a graph."""
