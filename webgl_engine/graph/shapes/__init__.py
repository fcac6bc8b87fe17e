"""What can be told of types and shapes before a model runs."""
