"""Whether a model answers the same, and as fast, on two targets."""
