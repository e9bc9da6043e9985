"""Version-gated patches for mlx-lm. Call `apply()` once, before or after importing mlx-lm."""

from mlx_stopgap._runtime import Decision, PatchError, PatchWarning, apply, revert, status

__all__ = ["Decision", "PatchError", "PatchWarning", "apply", "revert", "status"]
