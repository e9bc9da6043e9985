"""Source trees and git histories, made from the published releases."""

import shutil
import subprocess

from stopgap_harness.targets import sources


def tree_of(release, folder, label=None):
    shutil.rmtree(folder / "mlx_lm", ignore_errors=True)
    shutil.copytree(
        sources.of_release(release) / "mlx_lm",
        folder / "mlx_lm",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    (folder / "mlx_lm" / "_version.py").write_text(f'__version__ = "{label or release}"\n')
    return folder


class Repository:
    def __init__(self, folder):
        self.folder, self.commits = folder, {}
        folder.mkdir(exist_ok=True)
        self.git("init", "--quiet", "--initial-branch=main")

    def edit_release(self, release, file, old, new):
        text = (tree_of(release, self.folder) / file).read_text()
        assert old in text
        self.change("Start", file, text.replace(old, new))

    def change(self, subject, file, text):
        (self.folder / file).write_text(text)
        self.git("add", ".")
        self.git("commit", "--quiet", "--message", subject)
        self.commits[subject] = self.git("rev-parse", "HEAD")

    def git(self, *arguments):
        settings = [
            "user.name=test",
            "user.email=test@invalid",
            "commit.gpgsign=no",
            "tag.gpgsign=no",
        ]
        command = ["git", *(word for each in settings for word in ("-c", each)), *arguments]
        return subprocess.check_output(command, cwd=self.folder, text=True).strip()


class History(Repository):
    """0.31.2 to 0.32.0. XTC is fixed on a side branch, and two commits cannot be imported."""

    def __init__(self, folder):
        super().__init__(folder)
        for release in ("0.31.2", "0.31.3"):
            self.release(release)
        self.git("switch", "--quiet", "--create", "fix/xtc")
        self.change("Reword the docs", "README.md", "words")
        fixed = (sources.of_release("0.32.0") / "mlx_lm" / "sample_utils.py").read_text()
        self.change("Take XTC by row", "mlx_lm/sample_utils.py", fixed)
        self.git("update-ref", "refs/pull/7/head", "HEAD")
        self.git("switch", "--quiet", "main")
        sound = (folder / "mlx_lm" / "utils.py").read_text()
        self.change("Break the import", "mlx_lm/utils.py", "import")
        self.change("Mend the import", "mlx_lm/utils.py", sound)
        self.git("merge", "--quiet", "--no-edit", "fix/xtc")
        self.change("Break it again", "mlx_lm/utils.py", "import")
        self.release("0.32.0")

    def release(self, release):
        tree_of(release, self.folder)
        self.change(f"Release {release}", "README.md" if release == "0.31.2" else "NEWS", release)
        self.git("tag", f"v{release}")
