"""From the description of a program to GLSL. No OpenGL here."""
