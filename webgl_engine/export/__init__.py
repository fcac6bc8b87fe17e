"""A model as files that a web page runs on WebGL 2."""
