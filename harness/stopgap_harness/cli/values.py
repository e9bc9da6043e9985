"""The kinds of value that options take. Each refuses a wrong one with its reason."""

import argparse
import os
import re
from collections.abc import Callable

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from stopgap_harness.files import typed_path


def positive(value: str) -> int:
    if not value.isdecimal() or int(value) < 1:
        raise argparse.ArgumentTypeError(f"{value!r} is not a whole number of at least 1")
    return int(value)


def within(least: int, most: int) -> Callable[[str], int]:
    def number(value: str) -> int:
        if not value.isdecimal() or not least <= int(value) <= most:
            raise argparse.ArgumentTypeError(f"{value!r} is not a number from {least} to {most}")
        return int(value)

    return number


def percent(value: str) -> float:
    if not re.fullmatch(r"[0-9]{1,2}(\.[0-9]+)?%?", value) or not float(value.rstrip("%")):
        raise argparse.ArgumentTypeError(f"{value!r} is not a percentage above 0 and below 100")
    return float(value.rstrip("%"))


def text(value: str) -> str:
    if not value:
        raise argparse.ArgumentTypeError("must not be empty")
    return value


def names(value: str) -> list[str]:
    """One, or several with commas between. A path, a URL, a glob or `0,32,2` keeps its commas."""
    if re.search(r"://|\[|^[\d,]*$", value) or os.path.lexists(typed_path(value)):
        return [value]
    return [name.strip() for name in value.split(",") if name.strip()] or [value]


def requirement(value: str) -> str:
    try:
        requirement = Requirement(value)
    except InvalidRequirement:
        raise argparse.ArgumentTypeError(f"{value!r} is not like mlx==0.32.5") from None
    if requirement.url:
        raise argparse.ArgumentTypeError("give a package and a version, not a URL")
    if canonicalize_name(requirement.name) == "mlx-lm":
        raise argparse.ArgumentTypeError("choose mlx-lm with -t")
    return str(requirement)
