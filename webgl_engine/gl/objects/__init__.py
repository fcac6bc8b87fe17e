"""A context with its programs, textures, pools, transfers and command lists."""
