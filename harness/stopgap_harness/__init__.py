"""The `stopgap` command. Only `kit` and `worker` run inside a target and import mlx."""
