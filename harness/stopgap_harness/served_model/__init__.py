"""The scripted model as a folder that servers load. Writing it needs no MLX."""
