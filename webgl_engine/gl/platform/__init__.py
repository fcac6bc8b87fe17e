"""Finding devices, and making and binding contexts."""
