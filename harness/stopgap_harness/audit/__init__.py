"""Which of a project's uses of mlx-lm change between two targets. No code is imported."""
