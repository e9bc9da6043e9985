"""A finding as code: a standalone script, and a scenario file.

The script quotes the very functions that found the fault, read from their source.
"""

import ast
import functools
import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from stopgap_harness.files import write_whole
from stopgap_harness.records.hunts import Finding, Origin
from stopgap_harness.wire.cases import Case
from stopgap_harness.wire.devices import FULL_PRECISION

_QUOTED = (
    "kit/models/weights.py",
    "kit/models/folders.py",
    "kit/greedy.py",
    "kit/greedy_batches.py",
    "kit/trials/oracles.py",
)
_WIDTH = 96

_SCRIPT = """\
# {title}
# Seen on {where}:
# {detail}
# It needs only mlx-lm, builds a tiny random model, and exits with status 1 on the fault.

{imports}

os.environ.update({precision})  # Or recent Apple GPUs round float32 coarsely.


{definitions}


ARCH = {arch!r}
CONFIG = {config}

for what, found, expected in {trial}(
    build(ARCH, CONFIG, seed={seed:d}),
{arguments}
):
    if fault := fault_in(what, found, expected):
        sys.exit(f"Wrong ({{what}}): {{fault}}")
print("No difference.")
"""

_SCENARIO = """\
from stopgap_harness.kit import replay, scenario

CASE = {case}


@scenario({id!r}, faulty_in={faulty_in!r})
def test_{name}() -> None:
    \"\"\"{title}\"\"\"
    replay(CASE)
"""


def script_path(folder: Path, finding: Finding) -> Path:
    return folder / f"{finding.case.id}.py"


def scenario_path(folder: Path, finding: Finding) -> Path:
    return folder / f"test_{_identifier(finding.case)}.py"


def write_files(findings: Sequence[Finding], origin: Origin, folder: Path) -> None:
    """With a configuration, so that the harness can run the scenarios where they lie."""
    folder.mkdir(parents=True, exist_ok=True)
    for finding in findings:
        write_whole(script_path(folder, finding), standalone_script(finding, origin).encode())
        write_whole(scenario_path(folder, finding), scenario_file(finding.case, origin).encode())
    write_whole(folder / "stopgap.toml", b'[tool.stopgap]\nscenarios = ["."]\n')


def standalone_script(finding: Finding, origin: Origin) -> str:
    case = finding.case
    used = _reachable_from(case.trial, "build", "fault_in")
    statements = dict.fromkeys(text for name, text in _statements().items() if name in used)
    imports = [text for text in statements if text.startswith(("import ", "from "))]
    return _SCRIPT.format(
        title=_title(case),
        where=_one_line(origin.description),
        detail=_one_line(finding.detail),
        imports=_tidy(["import os", "import sys", *imports]),
        precision=FULL_PRECISION,
        definitions="\n\n\n".join(text for text in statements if text not in imports),
        arch=case.arch,
        config=_literal(case.config),
        trial=case.trial,
        seed=case.seed,
        arguments="\n".join(_arguments(case)),
    )


def scenario_file(case: Case, origin: Origin) -> str:
    return _SCENARIO.format(
        case=_literal(asdict(case)),
        id=case.id,
        faulty_in=f"=={origin.release}" if origin.release else ">0",
        name=_identifier(case),
        title=_title(case),
    )


def _identifier(case: Case) -> str:
    return case.id.replace("-", "_")


def _title(case: Case) -> str:
    (function,) = ast.parse(_statements()[case.trial]).body
    assert isinstance(function, ast.FunctionDef)
    claim = str(ast.get_docstring(function)).splitlines()[0]
    return f"With {case.arch}, this should hold: {claim[0].lower()}{claim[1:]}"


def _one_line(text: str) -> str:
    return json.dumps(" ".join(text.split()))[1:-1]


def _arguments(case: Case) -> Iterator[str]:
    for name, value in case.arguments.items():
        if name == "draft":
            yield f"    draft=build(ARCH, CONFIG, seed={case.seed:d}, blur={value!r}),"
        else:
            yield f"    {name}={'CONFIG' if value == case.config else _literal(value, '    ')},"


def _literal(value: object, indent: str = "") -> str:
    """As `repr`, but filled into lines where that is long."""
    if len(repr(value)) < _WIDTH - 20 or not isinstance(value, dict | list):
        return repr(value)
    inner = indent + "    "
    if isinstance(value, dict):
        items = [f"{key!r}: {_literal(each, inner)}," for key, each in value.items()]
    else:
        items = [f"{_literal(each, inner)}," for each in value]
    lines: list[str] = []
    for item in items:
        if lines and len(lines[-1]) + len(item) < _WIDTH:
            lines[-1] += f" {item}"
        else:
            lines.append(inner + item)
    return "\n".join([repr(value)[0], *lines, indent + repr(value)[-1]])


def _tidy(imports: Sequence[str]) -> str:
    """The standard library's first, and one line for each module."""
    names: dict[str, list[str]] = {}
    for line in sorted(set(imports), key=lambda line: (line.startswith("from"), line)):
        start, _, name = line.partition(" import ")
        names.setdefault(start, []).append(name)
    standard: list[str] = []
    others: list[str] = []
    for start, each in names.items():
        line = f"{start} import {', '.join(each)}".removesuffix(" import ")
        is_standard = start.split()[1].partition(".")[0] in sys.stdlib_module_names
        (standard if is_standard else others).append(line)
    return "\n".join([*standard, "", *others])


@functools.cache
def _reachable_from(*names: str) -> frozenset[str]:
    reached, pending = set(), list(names)
    while pending:
        if (name := pending.pop()) in _statements() and name not in reached:
            reached.add(name)
            nodes = ast.walk(ast.parse(_statements()[name]))
            pending += [node.id for node in nodes if isinstance(node, ast.Name)]
    return frozenset(reached)


@functools.cache
def _statements() -> dict[str, str]:
    """The statement behind each top-level name of the quoted files."""
    found = {}
    for file in _QUOTED:
        source = Path(__file__).parents[1].joinpath(file).read_text("utf-8")
        for node in ast.parse(source).body:
            text = "\n".join(source.splitlines()[node.lineno - 1 : node.end_lineno])
            if isinstance(node, ast.FunctionDef):
                found[node.name] = text
            elif isinstance(node, ast.Assign):
                found[ast.unparse(node.targets[0])] = text
            elif isinstance(node, ast.AnnAssign):
                found[ast.unparse(node.target)] = text
            elif isinstance(node, ast.Import):
                found[node.names[0].asname or node.names[0].name] = text
            elif isinstance(node, ast.ImportFrom) and "stopgap" not in str(node.module):
                found |= {a.name: f"from {node.module} import {a.name}" for a in node.names}
    return found
