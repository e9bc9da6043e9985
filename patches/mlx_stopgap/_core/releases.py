"""The pinned releases of mlx-lm. Every gate is checked against its scenarios on each."""

from typing import NamedTuple


class Release(NamedTuple):
    mlx: str  # The mlx that it is tested with.
    checksum: str  # Of its files, as `versions.checksum` computes it.


TESTED = {
    "0.30.7": Release("0.30.6", "cbc8ec1a"),
    "0.31.1": Release("0.31.1", "26f7a0e7"),
    "0.31.2": Release("0.31.1", "7f0a5000"),
    "0.31.3": Release("0.31.2", "d8319239"),
    "0.32.0": Release("0.32.3", "34841047"),
    "0.32.1": Release("0.32.3", "0c244de4"),
    "0.32.2": Release("0.32.5", "798e1517"),
}
