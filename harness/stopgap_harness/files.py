"""Where the harness keeps things, and how it writes them."""

import os
import secrets
from pathlib import Path


def cache_folder(name: str) -> Path:
    import platformdirs  # Late: workers write files too, and do not have it.

    root = os.environ.get("STOPGAP_CACHE_DIR") or platformdirs.user_cache_dir("mlx-stopgap")
    folder = Path(root).expanduser().resolve() / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def write_whole(path: Path, content: bytes) -> None:
    """Write so that a reader, or an interrupt, finds all of the file or none of it."""
    draft = path.with_name(f".{secrets.token_hex(8)}.draft")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def typed_path(text: str) -> Path:
    """A path as a user typed it. Unlike pathlib, this leaves an unknown `~name` as it is."""
    return Path(os.path.expanduser(text))  # noqa: PTH111
