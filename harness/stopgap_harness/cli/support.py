"""The one file to send us when something goes wrong."""

import shlex
import sys
import traceback
from datetime import UTC, datetime
from pathlib import Path

from stopgap_harness.files import cache_folder, write_whole
from stopgap_harness.system.credentials import without_credentials
from stopgap_harness.system.machine import describe_host


def invitation(file: Path) -> str:
    return f"If this looks like our fault, send us this one file: {file}"


def record_failure(error: BaseException) -> Path:
    """For a command that ended with no report. A report holds all of this, and the logs."""
    command = shlex.join(["stopgap", *map(without_credentials, sys.argv[1:])])
    trace = without_credentials("".join(traceback.format_exception(error)))
    file = cache_folder("errors") / f"{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}.txt"
    write_whole(file, f"{describe_host()}\n{command}\n\n{trace}".encode(errors="backslashreplace"))
    return file
