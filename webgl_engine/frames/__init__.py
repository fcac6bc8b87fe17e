"""An application's textures, in and out."""
