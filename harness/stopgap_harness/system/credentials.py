"""Keeps credentials out of messages, and out of the processes that run a target's code."""

import os
import re

# What MLX, its compiler and Python's own libraries read. A list of what is secret would miss some.
_HARMLESS = re.compile(
    r"PATH|HOME|USER|LOGNAME|LANG|LC_\w+|TZ|XDG_CACHE_HOME|DEVELOPER_DIR|SDKROOT|CXX"
    r"|(DY)?LD_\w+|(MLX|METAL|MTL|OMP|OPENBLAS|VECLIB)_\w+|HF_(HOME|HUB_CACHE|HUB_OFFLINE)"
    r"|SSL_CERT_(FILE|DIR)"
)
# Where packages come from.
_OF_INSTALLERS = re.compile(r"(UV|PIP)_\w+|XDG_\w+_(HOME|DIRS)|(?i:(https?|all|no)_proxy)|TMPDIR")
_NAMED_LIKE_A_SECRET = re.compile("TOKEN|KEY|SECRET|PASSWORD|USERNAME")


def harmless_variables() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if _HARMLESS.fullmatch(name) and not _NAMED_LIKE_A_SECRET.search(name)
    }


def variables_for_building() -> dict[str, str]:
    """For an installer that may run a package's build code, which sees all that it sees."""
    return harmless_variables() | {
        name: without_credentials(value)
        for name, value in os.environ.items()
        if _OF_INSTALLERS.fullmatch(name) and not _NAMED_LIKE_A_SECRET.search(name)
    }


def without_credentials(text: str) -> str:
    """Take the user, the password and the query out of every URL in the text."""
    text = re.sub(r"(?<=://)[^/\s]*@", "", text)
    return re.sub(r"(://[^\s?'\"]*)\?[^\s'\"]*", r"\1", text)
