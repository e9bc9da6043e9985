"""One `[[tool.stopgap.patch]]`."""

import fnmatch
import json
import keyword
import os
import re
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any, Literal

from packaging.specifiers import InvalidSpecifier

from mlx_stopgap._core.names import unknown_name
from stopgap_harness.project.catalog import Catalog
from stopgap_harness.project.installers import trouble_with
from stopgap_harness.project.table import Table
from stopgap_harness.records.catalog import PatchInfo, split_gate
from stopgap_harness.targets import locks

ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")

KEYS = (
    *("id", "install", "takes", "arguments", "affects", "scenarios", "tests", "replaces"),
    *("feature", "symptom", "refuses", "links"),
)


def read_patch(
    table: Table,
    catalog: Catalog,
    taken: Container[str],
    pythonpath: Sequence[Path],
    required: Sequence[str],
    may_be_installed: bool,
) -> PatchInfo:
    """`required` are the names of the packages that the project adds to a target."""
    if "install" not in table.values:
        _check_source_only(table)
    id, install, is_feature = table.text("id"), table.text("install"), table.flag("feature")
    if not ID.fullmatch(id):
        nearest = "-".join(ID.findall(id)) or "my-patch"
        raise table.wrong("id", f"{id!r} may hold letters, digits and hyphens, as in {nearest!r}")
    if id in taken:
        raise table.wrong("id", f"there is already a patch {id!r}: try 'my-{id}'")
    if "install" in table.values and (
        trouble := trouble_with(install, pythonpath, may_be_installed)
    ):
        raise table.wrong("install", trouble)
    package, affects = _gate(table)
    if package not in (packages := [*locks.usual_packages(), *required]):
        raise table.wrong("affects", unknown_name("package", package, packages))
    tests, replaces = read_tests(table), tuple(_replaced(table, n) for n in table.texts("replaces"))
    # A feature has no fault to show, and could harm anything.
    globs = table.texts("scenarios") or (["*"] if is_feature and install and not tests else [])
    origin = f"Installed by {install}." if install else f"Replaces {', '.join(replaces)}."
    return PatchInfo(
        id=id,
        symptom=table.text("symptom") or origin,
        affects=affects,
        upstream_status="unknown",
        upstream_links=tuple(table.texts("links")),
        scenarios=_scenario_ids(table, catalog, globs),
        package=package,
        install=install or None,
        feature=is_feature,
        refuses=tuple(table.texts("refuses")),
        tests=tests,
        replaces=replaces,
        takes=_takes(table),
        arguments=_arguments(table),
    )


def _check_source_only(table: Table) -> None:
    if not table.texts("replaces"):
        raise table.wrong("install", "is missing: give it, or say what the patch `replaces`")
    for key in ("tests", "scenarios", "takes", "arguments"):
        if key in table.values:
            raise table.wrong("install", f"is missing, and `{key}` has no use without it")


def _takes(table: Table) -> Literal["generator", "model"] | None:
    if "takes" not in table.values:
        return None
    _check_is_called(table, "takes")
    kinds: tuple[Literal["generator", "model"], ...] = ("generator", "model")
    for kind in kinds:
        if kind == table.text("takes"):
            return kind
    raise table.wrong("takes", f"must be 'generator' or 'model', not {table.text('takes')!r}")


def _arguments(table: Table) -> dict[str, Any]:
    if not isinstance(arguments := table.values.get("arguments", {}), dict):
        raise table.wrong("arguments", "must be a table, as in { budget = 64 }")
    for name, value in arguments.items():
        _check_is_called(table, "arguments")
        if not name.isidentifier() or keyword.iskeyword(name):
            raise table.wrong("arguments", f"{name!r} cannot be the name of a parameter")
        try:
            json.dumps(value, allow_nan=False)  # As workers and reports get it.
        except (TypeError, ValueError):
            raise table.wrong("arguments", f"{name} may hold no date, time, inf or nan") from None
    return arguments


def _check_is_called(table: Table, key: str) -> None:
    if ":" not in table.text("install"):
        raise table.wrong(key, "needs an `install` like 'module:function', which can be called")


def read_tests(table: Table) -> tuple[str, ...]:
    """As pytest names them: from the project's folder. One that is gone shows as not collected."""
    root = table.file.parent
    return tuple(
        os.path.relpath(root / path, root) + separator + rest
        for path, separator, rest in (name.partition("::") for name in table.texts("tests"))
    )


def _replaced(table: Table, name: str) -> str:
    if not re.fullmatch(r"mlx(_lm)?(\.[\w-]+)*(:\w+(\.\w+)*)?", name):
        example = "'mlx_lm.generate:GenerationBatch.filter' or 'mlx_lm.models.mine'"
        raise table.wrong("replaces", f"{name!r} is not like {example}")
    return name


def _gate(table: Table) -> tuple[str, str]:
    if len(gates := table.texts("affects")) > 1:
        raise table.wrong("affects", "give one specifier, and leave releases out with !=")
    gate = "".join(gates)
    try:
        package, specifier = split_gate(gate)
        if gate and not specifier:
            raise InvalidSpecifier(gate)
    except InvalidSpecifier:
        clauses = re.findall(r"([<>=!~]*)\s*v?(\d[\d.]*\d)", gate)
        signs = {"": "==", "=": "==", "=>": ">=", "=<": "<=", "<<": "<", ">>": ">", "~": "~="}
        nearest = ",".join(signs.get(sign, sign) + version for sign, version in clauses)
        example = nearest or ">=0.31.2,<0.32"
        raise table.wrong("affects", f"{gate!r} is no version specifier: try {example!r}") from None
    return package, ",".join(sorted(map(str, specifier), reverse=True))


def _scenario_ids(table: Table, catalog: Catalog, globs: Sequence[str]) -> tuple[str, ...]:
    known = [scenario.id for scenario in catalog.scenarios]
    for glob in globs:
        if not fnmatch.filter(known, glob):
            raise table.wrong("scenarios", unknown_name("scenario", glob, known))
    return tuple(dict.fromkeys(id for glob in globs for id in fnmatch.filter(known, glob)))
