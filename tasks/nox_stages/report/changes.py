"""Computes the coverage of the lines changed since the merge base with another branch, committed or not."""

from pathlib import Path

import msgspec
from diff_cover.diff_reporter import GitDiffReporter
from diff_cover.git_diff import GitDiffError, GitDiffTool

from nox_stages.project import tree
from nox_stages.report.packages import FileReport
from nox_stages.util.errors import StageError

# Explicit options, so that the user's git configuration cannot change the format.
_DIFF = (
    "-c core.quotePath=false diff --no-color --no-ext-diff --no-textconv --find-renames --relative "
    "--src-prefix=a/ --dst-prefix=b/ --unified=0 --inter-hunk-context=0"
)


class DiffBase(msgspec.Struct, frozen=True):
    """The merge base with a branch, and the name by which that branch was found."""

    name: str
    commit: str


class ChangedFile(msgspec.Struct, frozen=True):
    covered: list[int]
    missing: list[int]


class ChangedLines(msgspec.Struct, frozen=True):
    """The changed statements of the files in the report."""

    since: str
    files: dict[str, ChangedFile]

    @property
    def covered(self) -> int:
        return sum(len(file.covered) for file in self.files.values())

    @property
    def statements(self) -> int:
        return self.covered + sum(len(file.missing) for file in self.files.values())

    def worst_first(self) -> list[tuple[str, ChangedFile]]:
        return sorted(self.files.items(), key=lambda item: (-len(item[1].missing), item[0]))


def find_base(root: Path, revision: str) -> DiffBase:
    """Find the merge base of HEAD and `revision`, also trying `origin/`, where CI checkouts keep other branches."""
    if tree.commit(root) is None:
        raise StageError("finding the changed lines needs git, and a checkout with a commit")
    for name in (revision, f"origin/{revision}"):
        if tree.git(root, "rev-parse", "--verify", "--quiet", f"{name}^{{commit}}"):
            if commit := tree.git(root, "merge-base", name, "HEAD"):
                return DiffBase(name, commit.strip())
            raise StageError(
                f"cannot find the changed lines: this checkout shares no history with {name}. "
                "If it is shallow, run `git fetch --unshallow`."
            )
    raise StageError(
        f"cannot find the changed lines: there is no branch or commit {revision!r} here. Check the name, or fetch it."
    )


class _SinceBase(GitDiffTool):  # type: ignore[misc]
    """Gives diff-cover a single diff, from the base to the working tree, with paths relative to the project."""

    def __init__(self, root: Path, measured: dict[str, FileReport]) -> None:
        super().__init__("...", ignore_whitespace=False)
        self._root, self._measured = root, measured

    def diff_committed(self, compare_branch: str = "") -> str:
        diff = tree.git(self._root, *_DIFF.split(), compare_branch, "--")
        if diff is None:
            raise GitDiffError(f"`git diff {compare_branch}` failed")
        return diff

    def diff_staged(self) -> str:
        return ""

    def diff_unstaged(self) -> str:
        return ""

    def untracked(self) -> list[str]:
        names = tree.git(self._root, "ls-files", "-z", "--others", "--exclude-standard") or ""
        return [name for name in names.split("\0") if name in self._measured]


def since(root: Path, base: DiffBase, measured: dict[str, FileReport]) -> ChangedLines:
    tool = _SinceBase(root, measured)
    diff, untracked = GitDiffReporter(base.commit, tool), set(tool.untracked())
    changed = {}
    for name, file in measured.items():
        covered, missing = set(file.executed_lines), set(file.missing_lines)
        try:
            lines = covered | missing if name in untracked else set(diff.lines_changed(name))
        except GitDiffError as error:
            raise StageError(f"the changes since {base.name} cannot be read: {error}") from None
        if lines & (covered | missing):
            changed[name] = ChangedFile(sorted(lines & covered), sorted(lines & missing))
    return ChangedLines(base.name, changed)
