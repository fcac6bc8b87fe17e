"""Contexts, programs, textures and command lists: the only code that calls OpenGL."""
