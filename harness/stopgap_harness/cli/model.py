"""Write the scripted model for a server."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from stopgap_harness.cli import output
from stopgap_harness.errors import Exit, UsageError
from stopgap_harness.files import typed_path
from stopgap_harness.served_model.folder import is_as_written, write_model
from stopgap_harness.system.text import printable


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=typed_path, help="a new or empty folder")


def main(arguments: Namespace) -> Exit:
    folder: Path = arguments.folder
    if folder.is_file() or (not is_as_written(folder) and any(folder.glob("[!.]*"))):
        raise UsageError(f"{folder} is in use: name a new or empty folder")
    try:
        write_model(folder)
    except OSError as error:
        raise UsageError(f"cannot write the model to {folder}: {error.strerror}") from error
    text = printable(f"Wrote the scripted model to {folder}\n")
    output.answer(arguments, text, {"folder": str(folder.resolve())})
    return Exit.AS_DECLARED
