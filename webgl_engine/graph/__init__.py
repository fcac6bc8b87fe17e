"""The graph as the engine holds it, and what works on it. No OpenGL here."""
