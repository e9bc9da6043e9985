"""The earlier name of `kit.greedy`."""

from stopgap_harness.kit.greedy import *  # noqa: F403
