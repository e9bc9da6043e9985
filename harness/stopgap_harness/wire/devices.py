"""The devices that MLX can be put on."""

DEVICES = ("metal", "cpu")
# Newer Apple GPUs otherwise multiply float32 matrices at less precision than our tolerance needs.
# MLX reads this once, at its first multiplication.
FULL_PRECISION = {"MLX_ENABLE_TF32": "0"}
