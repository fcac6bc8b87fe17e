"""Element types, strided descriptions and tensors. No OpenGL here."""
