"""The client side of the HTTP scenarios. Nothing here imports MLX."""
