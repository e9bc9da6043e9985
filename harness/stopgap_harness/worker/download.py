"""Fetches a model from Hugging Face, or finds it in the hub's cache, and prints its folder."""

import sys

from huggingface_hub import snapshot_download
from huggingface_hub.errors import HFValidationError, RepositoryNotFoundError

from stopgap_harness.errors import Exit


def main(name: str, *files: str) -> int:
    try:
        print(snapshot_download(name, allow_patterns=list(files)))
    except Exception as error:
        print(f"\n{type(error).__name__}: {' '.join(str(error).split())}", file=sys.stderr)
        wrong_name = isinstance(error, HFValidationError | RepositoryNotFoundError)
        return Exit.WRONG_CALL if wrong_name else Exit.NO_ANSWER
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
