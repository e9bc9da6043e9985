"""How patches are declared, gated, installed and removed. It knows no fault of mlx-lm."""
