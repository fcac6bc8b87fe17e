"""The GLSL sources, as package data."""
