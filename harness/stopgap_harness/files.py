"""Where the harness keeps things, and how it writes them."""

import os
import secrets
from contextlib import suppress
from pathlib import Path


def cache_folder(name: str) -> Path:
    import platformdirs  # Late: workers write files too, and do not have it.

    root = os.environ.get("STOPGAP_CACHE_DIR") or platformdirs.user_cache_dir("mlx-stopgap")
    folder = Path(root).expanduser().resolve() / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def write_whole(path: Path, content: bytes) -> None:
    """Write so that a reader, or an interrupt, finds all of the file or none of it.

    A file that is there keeps its mode and its owner.
    """
    path = path.resolve()  # A link stays a link.
    draft = path.with_name(f".{secrets.token_hex(8)}.draft")
    try:
        with draft.open("xb") as file:
            with suppress(FileNotFoundError):  # Before the content, which may be private.
                before = path.stat()
                with suppress(PermissionError):  # Only root can give a file away.
                    os.chown(draft, -1, before.st_gid)
                    os.chown(draft, before.st_uid, -1)
                draft.chmod(before.st_mode)
            file.write(content)
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error  # Not the draft's name.
    finally:
        with suppress(OSError):
            draft.unlink()


def typed_path(text: str) -> Path:
    """A path as a user typed it. Unlike pathlib, this leaves an unknown `~name` as it is."""
    return Path(os.path.expanduser(text))  # noqa: PTH111
