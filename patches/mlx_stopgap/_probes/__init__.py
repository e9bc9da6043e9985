"""What probes run mlx-lm on. A probe is a patch's own quick test for its fault."""
