"""The lines of a patch that no input reached."""

import ast
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from stopgap_harness.records.runs import PatchInfo
from stopgap_harness.running.pool import Pool
from stopgap_harness.system.python_files import parse


def unreached_lines(
    pool: Pool, patch: PatchInfo, reached: Mapping[str, Collection[int]]
) -> tuple[str, ...]:
    """As `file:line`."""
    if patch.is_own:
        root, files = pool.plan.project.root, [Path(file) for file in reached]
    else:
        root = pool.workspace.patches
        files = [root / f"{patch.id.replace('-', '_')}.py"]
    return tuple(
        f"{file.relative_to(root) if file.is_relative_to(root) else file}:{line}"
        for file in files
        for line in missed_in(file, reached.get(str(file), ()))
    )


def missed_in(file: Path, reached: Collection[int]) -> Iterator[int]:
    """Of its functions, but for the installer, the probe, and what raises or handles errors."""
    for node in parse(file.read_bytes()).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name != "probe":
            yield from _missed(node, reached, is_running=False)


def _missed(node: ast.AST, reached: Collection[int], is_running: bool) -> Iterator[int]:
    if isinstance(node, ast.Raise | ast.ExceptHandler):
        return
    if isinstance(node, ast.FunctionDef):
        is_running = node.name != "install"
    elif is_running and isinstance(node, ast.stmt) and not _has_run(node, reached):
        yield node.lineno
        return
    for child in ast.iter_child_nodes(node):
        yield from _missed(child, reached, is_running)


def _has_run(node: ast.stmt, reached: Collection[int]) -> bool:
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    has_no_code = is_docstring or isinstance(node, ast.Global | ast.Nonlocal)
    return has_no_code or any(n in reached for n in range(node.lineno, (node.end_lineno or 0) + 1))
