"""Questions about how mlx-lm changes: between two targets, over a history, since our pins."""
