"""Forks of a release, made from the partial and whole fixes in fixes/."""

import runpy
from pathlib import Path
from types import SimpleNamespace

from histories import tree_of

FIXES = {
    file.stem: SimpleNamespace(**{"APPENDED": {}, "REPLACED": {}} | runpy.run_path(str(file)))
    for file in sorted(Path(__file__).with_name("fixes").glob("*.py"))
}


def fork_of(folder, *names):
    """The fixes must be of one release, and each of another patch."""
    fixes = [FIXES[name] for name in names]
    (release,) = {fix.RELEASE for fix in fixes}
    assert len({fix.PATCH for fix in fixes}) == len(fixes), f"two of {names} mend one fault"
    package = tree_of(release, folder) / "mlx_lm"
    for fix in fixes:
        for file, edits in fix.REPLACED.items():
            text = (package / file).read_text()
            for old, new in edits:
                assert text.count(old) == 1, f"{file} must have {old!r} once"
                text = text.replace(old, new)
            (package / file).write_text(text)
        for file, code in fix.APPENDED.items():
            with (package / file).open("a") as source:
                source.write(code)
    return str(folder)
