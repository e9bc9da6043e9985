"""The pinned releases of mlx-lm. Every gate is checked against its scenarios on each."""

from typing import NamedTuple


class Release(NamedTuple):
    mlx: str  # The mlx that it is tested with.
    checksum: str  # Of its files, as `versions.checksum` computes it.


TESTED = {
    "0.30.7": Release("0.30.6", "a4c99836"),
    "0.31.1": Release("0.31.1", "e9d3124d"),
    "0.31.2": Release("0.31.1", "5d4e94e7"),
    "0.31.3": Release("0.31.2", "1bfceb15"),
    "0.32.0": Release("0.32.3", "ff6e512b"),
    "0.32.1": Release("0.32.3", "d8aaa015"),
    "0.32.2": Release("0.32.5", "85350d17"),
}
