"""The `stopgap` command. docs/architecture.md has a map of its parts."""

from stopgap_harness import _moved

_moved.keep_old_paths()
