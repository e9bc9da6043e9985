"""Reads a TOML table by hand, so that each complaint names the file, the key and a way out."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlx_stopgap._core.names import unknown_name
from stopgap_harness.errors import UsageError


@dataclass(frozen=True)
class Table:
    file: Path
    name: str
    values: Any

    def wrong(self, key: str, trouble: str) -> UsageError:
        return UsageError(f"{self.file}: {'.'.join(filter(None, [self.name, key]))}: {trouble}")

    def check_keys(self, known: Collection[str], required: Collection[str] = ()) -> None:
        if not isinstance(self.values, dict):
            raise self.wrong("", "must be a table")
        for key in self.values.keys() - set(known):
            raise self.wrong(key, unknown_name("key", key, known))
        for key in sorted(set(required) - self.values.keys()):
            raise self.wrong(key, "is missing")

    def text(self, key: str) -> str:
        return self._text(key, self.values.get(key, ""))

    def texts(self, key: str) -> list[str]:
        """One string stands for a list of one."""
        values = self.values.get(key, [])
        return [
            self._text(key, each) for each in (values if isinstance(values, list) else [values])
        ]

    def flag(self, key: str) -> bool:
        if not isinstance(value := self.values.get(key, False), bool):
            raise self.wrong(key, "must be true or false, without quotes")
        return value

    def _text(self, key: str, value: object) -> str:
        if isinstance(value, str):
            return value.strip()
        if isinstance(value, int | float) and not isinstance(value, bool):
            raise self.wrong(
                key, f"put {value} in quotes: as a TOML number, 0.30 could not be told from 0.3"
            )
        raise self.wrong(key, "must be a string")
