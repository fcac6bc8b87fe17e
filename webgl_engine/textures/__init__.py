"""Tensors in textures: layouts, the tensor manager and the inference handler."""
