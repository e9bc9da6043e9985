"""Copies of mlx-lm's source in the cache, each in a folder that holds `mlx_lm`."""

import hashlib
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from stopgap_harness.errors import UsageError
from stopgap_harness.files import cache_folder
from stopgap_harness.targets import locks
from stopgap_harness.targets.declared import PACKAGING_FILES, listed
from stopgap_harness.targets.git import Repository
from stopgap_harness.targets.releases import unknown_release
from stopgap_harness.targets.uv import UvFailed, run_uv


def is_mlx_lm(tree: Path) -> bool:
    return all((tree / "mlx_lm" / name).is_file() for name in ("__init__.py", "utils.py"))


def of_commit(repository: Repository, commit: str) -> Path:
    names = ["mlx_lm", *PACKAGING_FILES]
    tree = _cached(commit, lambda draft: repository.export(commit, names, draft))
    if not is_mlx_lm(tree):
        raise UsageError(f"commit {commit[:10]} of {repository.name} has no mlx_lm package")
    return tree


def of_folder(folder: Path) -> Path:
    """A copy, so that an edit during a run cannot reach some arms only."""
    found = [*(folder / "mlx_lm").rglob("*"), *(folder / name for name in PACKAGING_FILES)]
    files = {file.relative_to(folder): file for file in sorted(found) if file.is_file()}
    contents = {
        name: f.read_bytes() for name, f in files.items() if "__pycache__" not in name.parts
    }
    digest = hashlib.sha256()
    for name, content in contents.items():
        digest.update(b"%b %d %b" % (bytes(name), len(content), content))

    def fill(draft: Path) -> None:
        for name, content in contents.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_bytes(content)

    return _cached(f"folder-{digest.hexdigest()[:16]}", fill)


def of_release(release: str) -> Path:
    def fill(draft: Path) -> None:
        options = ("--no-deps", "--python-version", locks.PYTHONS[-1], "--link-mode", "copy")
        try:
            run_uv("pip", "install", "--target", draft, *options, f"mlx-lm=={release}")
        except UvFailed as error:
            if "there is no version of mlx-lm" in str(error):
                raise unknown_release(release) from error
            raise
        if not (draft / f"mlx_lm-{release}.dist-info").is_dir():
            raise UvFailed(f"uv chose another mlx-lm than {release}: is there an override?")

    return _cached(release, fill)


def of_archive(url: str) -> Path:
    """A wheel or an sdist."""
    with tempfile.TemporaryDirectory() as name:
        options = ("--no-deps", "--python-version", locks.PYTHONS[-1])
        run_uv("pip", "install", "--target", name, *options, f"mlx-lm @ {url}")
        required = "".join(f"{each}\n" for each in listed(Path(name)))
        Path(name, "requirements.txt").write_text(required, "utf-8")
        return of_folder(Path(name))


def _cached(name: str, fill: Callable[[Path], None]) -> Path:
    tree = cache_folder("sources") / name
    if not tree.exists():
        draft = Path(tempfile.mkdtemp(prefix=".draft-", dir=tree.parent))
        try:
            fill(draft)
            with suppress(OSError):  # Another run got there first.
                draft.rename(tree)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return tree
