"""Lines of a project's code, as a reason names them."""

from collections import defaultdict
from collections.abc import Sequence

_MOST = 15


def in_words(places: Sequence[str]) -> str:
    """Takes each as `file:line`."""
    by_file = defaultdict(list)
    for file, _, line in (each.rpartition(":") for each in places[:_MOST]):
        by_file[file].append(line)
    named = "; ".join(f"{file}:{', '.join(lines)}" for file, lines in by_file.items())
    return named + (f" and {count} more in the JSON" if (count := len(places[_MOST:])) else "")
