"""Version-gated patches for mlx-lm. Call `apply()` once, before or after importing mlx-lm."""

from ._core.runtime import Decision, PatchError, PatchWarning, activity, apply, revert, status

__all__ = ["Decision", "PatchError", "PatchWarning", "activity", "apply", "revert", "status"]
