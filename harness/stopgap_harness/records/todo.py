"""Something to do before an upgrade."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Item:
    id: str  # What a project lists under `accept`.
    cause: str
    effect: str
    seen: Literal["resolver", "ran", "read"]
    places: tuple[str, ...] = ()
