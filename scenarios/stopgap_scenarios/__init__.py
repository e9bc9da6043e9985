"""What mlx-lm should do, as pytest files. Nothing here knows of the patches."""
