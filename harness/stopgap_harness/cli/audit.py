"""Find the uses of mlx-lm that an upgrade changes."""

from argparse import ArgumentParser, Namespace

from stopgap_harness.audit import survey
from stopgap_harness.audit.accepting import with_accepted
from stopgap_harness.audit.api import Api
from stopgap_harness.cli import options, output
from stopgap_harness.errors import Exit, UsageError
from stopgap_harness.files import typed_path
from stopgap_harness.project.catalog import Catalog
from stopgap_harness.project.config import Project, accepted_for, stated_in
from stopgap_harness.reports.audit import describe_audit, to_accept
from stopgap_harness.running import cache
from stopgap_harness.system.python_files import keeping_trees
from stopgap_harness.system.text import short


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "path", metavar="PATH", type=typed_path, help="a project's folder, or one file"
    )
    options.add_ends(parser)
    parser.add_argument("--diff", action="store_true", help="show upstream's diff of each symbol")
    parser.add_argument("--all", action="store_true", help="list the compatible findings too")
    text = "print the findings as an `accept` list for [tool.stopgap]"
    parser.add_argument("--ids", action="store_true", help=text)
    options.add_repo(parser)


def main(arguments: Namespace) -> Exit:
    if not arguments.path.exists():
        raise UsageError(f"there is no file or folder {arguments.path}")
    root, accept = accepted_for(arguments.path)
    ends = options.ends_in(arguments)
    project = Project(root, Catalog((), ()), stated=stated_in(root, is_assumed=ends[0] is None))
    with cache.in_use(), keeping_trees():
        old, new = project.names(arguments.repo).ends(*ends)
        found = survey.audit(arguments.path, Api(old.code()), Api(new.code()), arguments.diff)
    if not (found.files or found.unparsed):
        raise UsageError(f"there is no Python file in {arguments.path}")
    found = with_accepted(found, arguments.path, root, accept)
    text = describe_audit(found, short(old.id), short(new.id), arguments.all)
    output.answer(
        arguments,
        to_accept(found) if arguments.ids else text,
        {"from": old.id, "to": new.id},
        found,
    )
    if any(each.severity != "compatible" for each in found.findings):
        return Exit.ACTION_NEEDED
    return Exit.NO_ANSWER if found.unparsed else Exit.AS_DECLARED
