"""The project's files, and what git knows of them."""

import os
from collections.abc import Iterator
from pathlib import Path

from nox_stages.project import data_folders
from nox_stages.project.data_folders import DataFolder
from nox_stages.project.project import RESULTS, Project
from nox_stages.util import process

_BUILD_OUTPUT = {"build", "dist", "_skbuild", "target", RESULTS}
_NEVER_SOURCE = {"__pycache__", "node_modules", "site-packages"}


def repository(root: Path) -> Path | None:
    """The top of the checkout that contains `root`."""
    real = root.resolve()
    return next((folder for folder in (real, *real.parents) if os.path.exists(folder / ".git")), None)


def git(root: Path, *args: str, stdin: bytes = b"") -> str | None:
    """git's output; None if there is no git or no repository, or the command fails."""
    # In a CI job's container the checkout belongs to another user, so git does not find it unless it is named.
    # Before 2.38, git ignores a `safe.directory` on the command line.
    top = repository(root)
    named = [f"--git-dir={top / '.git'}", f"--work-tree={top}"] if top else []
    try:
        result = process.run(["git", *named, "-c", "safe.directory=*", *args], seconds=120, cwd=root, stdin=stdin)
    except process.ProcessError:
        return None
    return os.fsdecode(result.raw_stdout) if result.ok else None


def commit(root: Path) -> str | None:
    output = git(root, "rev-parse", "--verify", "HEAD")
    return output.strip() if output else None


def ignored(root: Path, paths: list[str]) -> set[str]:
    output = git(root, "check-ignore", "-z", "--stdin", stdin=os.fsencode("\0".join(paths)))
    return set(filter(None, (output or "").split("\0")))


def walk(
    root: Path, folder: str = "", skip: frozenset[str] = frozenset(), *, through_links: bool = False
) -> Iterator[str]:
    """Files below `folder`, relative to `root`, without hidden folders, environments and build output."""
    seen = set()
    for parent, folders, names in os.walk(root / folder, followlinks=through_links):
        if through_links:  # they may form a cycle, or lead to a huge store of data
            real = Path(parent).resolve()
            if real in seen or not (real.is_relative_to(root.resolve()) or "test" in parent.removeprefix(str(root))):
                folders.clear()
                continue
            seen.add(real)
        prefix = "" if Path(parent) == root else Path(parent).relative_to(root).as_posix() + "/"
        if prefix and {"pyvenv.cfg", "conda-meta", "CMakeCache.txt"} & {*names, *folders}:
            folders.clear()
            continue
        folders[:] = sorted(
            name
            for name in folders
            if not (name.startswith(".") or name.endswith(".egg-info") or name in _NEVER_SOURCE)
            and prefix + name not in _BUILD_OUTPUT | skip
        )
        yield from (prefix + name for name in sorted(names))


def _listed(project: Project, skipped: list[str]) -> tuple[list[str], list[str]]:
    """The tracked files, and the untracked ones outside the `skipped` folders."""
    root = project.root
    skipped = [Path(os.path.relpath(project.nox_folder, root)).as_posix(), *skipped]
    excludes = ["--exclude-standard", "--exclude=/build", *(f"--exclude=/{folder}" for folder in skipped)]
    tagged = git(root, "ls-files", "-z", "-t", "--cached", "--others", *excludes)
    if not tagged:
        return [], list(walk(root, skip=frozenset(skipped)))
    tracked: list[str] = []
    untracked: list[str] = []
    for line in filter(None, tagged.split("\0")):
        path, found = line[2:], untracked if line[0] == "?" else tracked
        if "__pycache__" in path or ".egg-info/" in path:
            continue
        is_repository = "." not in path.rpartition("/")[2] and (root / path).is_dir()  # a submodule
        found += walk(root, path.rstrip("/"), frozenset(skipped)) if is_repository else [path]
    return tracked, untracked


def full_listing(project: Project) -> list[str]:
    """The project's own files: those that git does not ignore, else all that look like source."""
    tracked, untracked = _listed(project, [])
    return untracked + tracked


def listing_and_data(project: Project) -> tuple[list[str], list[DataFolder]]:
    """The same, with nothing but the code of folders that hold thousands of untracked files; and those folders."""
    folders = data_folders.known(project)
    tracked, untracked = _listed(project, [folder.path for folder in folders])
    folders = data_folders.discover(project, untracked, folders)
    if not folders:
        return untracked + tracked, []
    prefixes = tuple(f"{folder.path}/" for folder in folders)
    code = {os.fsdecode(name) for folder in folders for name in folder.code}.difference(tracked)
    code -= ignored(project.root, sorted(code)) if code else set()
    return [*(name for name in untracked if not name.startswith(prefixes)), *sorted(code), *tracked], folders


def listing(project: Project) -> list[str]:
    return listing_and_data(project)[0]
