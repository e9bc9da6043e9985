"""The earlier name of `kit.greedy_batches`."""

from stopgap_harness.kit.greedy_batches import *  # noqa: F403
