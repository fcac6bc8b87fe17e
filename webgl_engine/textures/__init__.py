"""Tensors in textures: the tensor manager and the inference handler."""
