"""Running nodes on the CPU: shape arithmetic, constant folding and the fallback."""
