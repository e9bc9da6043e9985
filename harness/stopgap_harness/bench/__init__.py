"""Throughput of several sides, timed in turns, and what their ratios show."""
