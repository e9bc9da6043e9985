"""An input of a workload, and what came of it in one arm."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

Input = dict[str, Any]  # By dimension.

# A value of the dimension `thread`. It takes a worker that is started so.
IMPORTED_ELSEWHERE = "main, with MLX imported on another"
# The values of the dimension `dtype`. A cast shows only in the narrow ones.
DTYPES = ["float32", "float16", "bfloat16"]
# The answer where a patch's installer raises on the input's model. It may be meant for others.
NOT_TAKEN = "the installer does not take this model"


@dataclass(frozen=True)
class Drawn:
    workload: str
    input: Input
    patch: str = ""  # It was drawn for this one,
    rule: str = ""  # around an input that breaks this.

    def as_case(self) -> str:
        return json.dumps([self.workload, self.input, self.patch, self.rule])

    @classmethod
    def of_case(cls, case: str) -> "Drawn":
        return cls(*json.loads(case))

    @property
    def is_narrow(self) -> bool:
        return bool(self.input.get("dtype", DTYPES[0]) != DTYPES[0])

    @property
    def needs_import_elsewhere(self) -> bool:
        return self.input.get("thread") == IMPORTED_ELSEWHERE


@dataclass(frozen=True)
class Observation:
    kind: Literal["right", "wrong", "not_applicable", "error"]
    answer: Any = None  # What a client relies on, so no id, time or wording of an error.
    detail: str = ""
    delivered: dict[str, int] = field(default_factory=dict)  # With the token at which each came.
    broken: dict[str, str] = field(default_factory=dict)  # How, by rule.
    is_close: bool = False  # It is wrong by no more than quantizing would make it.


def refusal_of(field: str) -> dict[str, str]:
    """The answer for a request that the server refuses, where that is not wrong in itself."""
    return {"refused": field}
