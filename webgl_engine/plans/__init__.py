"""Work for a GPU as plain data: steps, their textures and their barriers. No OpenGL here."""
