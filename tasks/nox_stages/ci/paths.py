"""Which jobs a change can touch, by `ci.paths` and `ci.paths-ignore`."""

import os
import posixpath
import re
from collections.abc import Iterable
from pathlib import Path

import msgspec

from nox_stages import places
from nox_stages.ci import patterns
from nox_stages.ci.events import Event
from nox_stages.ci.pipeline import CiJob
from nox_stages.environments import input_files
from nox_stages.project import tree
from nox_stages.project.project import Project
from nox_stages.settings.rules import named_paths
from nox_stages.util.errors import StageError
from nox_stages.util.text import short_list

# A renamed file counts under both names, and a submodule counts whatever the repository's settings say.
_DIFF = "-c diff.relative=false diff --name-only -z --no-renames --no-ext-diff --ignore-submodules=dirty"
_OF_THE_TEST_RUN = ("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", "tox.ini", "setup.cfg", ".coveragerc")


class Change(msgspec.Struct, frozen=True):
    since: str
    files: list[str]  # from the repository's root
    folder: str  # the project's, likewise


def from_root(folder: str, pattern: str) -> str:
    """A pattern of the settings, from the repository's root. A leading slash means the project's folder too."""
    return posixpath.normpath(posixpath.join(folder, pattern.lstrip("/")))


def _new_files(project: Project, folder: str) -> list[str]:
    nox_folder = from_root(folder, Path(os.path.relpath(project.nox_folder, project.root)).as_posix())
    excludes = ["--exclude-standard", f"--exclude=/{nox_folder}", "--exclude=__pycache__", "--exclude=*.egg-info"]
    names = tree.git(project.root, "ls-files", "-z", "--others", "--full-name", *excludes, "--", ":/")
    if names is None:
        raise StageError("`git ls-files` failed")
    return names.split("\0")


def find_change(project: Project, event: Event) -> Change:
    """What the event changed. Raises an error that says why, if that is not known."""
    root, branches = project.root, project.settings.defaults.ci.branches
    if event.base is None:
        raise StageError("this event has no base to compare with")
    # It may be retargeted, which starts no run, and would then bring in its present target's changes unchecked.
    if event.kind == "pull-request" and event.target_branch and not patterns.matches(event.target_branch, branches):
        raise StageError(f"the pull request's target, {event.target_branch}, is not in `ci.branch`")
    if tree.commit(root) is None:
        raise StageError("there is no git, or no checkout with a commit")
    # A CI checkout may keep an outdated local branch, and a developer's branch may be ahead of the remote's.
    names = (f"origin/{event.base}", event.base)
    found = (tree.git(root, "merge-base", "--", name, event.head or "HEAD") for name in names)
    if not (base := next(filter(None, found), "").strip()):
        raise StageError(f"this checkout has no history in common with {event.base}")
    diff = tree.git(root, *_DIFF.split(), base, *filter(None, [event.head]), "--")
    folder = tree.git(root, "rev-parse", "--show-prefix")
    if diff is None or folder is None:
        raise StageError(f"`git diff {base}` failed")
    folder = folder.rstrip("\n")
    changed = list(filter(None, [*diff.split("\0"), *(() if event.head else _new_files(project, folder))]))
    if not changed:
        raise StageError(f"nothing has changed since {event.base}")
    return Change(event.base[:12] if re.fullmatch(r"[0-9a-f]{40,}", event.base) else event.base, changed, folder)


def matcher(whole_patterns: Iterable[str]) -> re.Pattern[str]:
    """Matches the paths that the patterns name, and all that lies below those."""
    choices = [".*" if pattern == "." else patterns.as_regex(pattern) for pattern in whole_patterns]
    return re.compile(f"({'|'.join(choices)})(/.*)?" if choices else "(?!)", re.DOTALL)


def settings_files(project: Project, job: CiJob) -> list[str]:
    """The files that configure a job, from the project's folder."""
    named = [pair for row in job.rows for pair in named_paths(project.settings, row.stage, row.variant.deps)]
    others = [path for key, path in named if key not in ("tests", "ignore")]
    for row in job.rows:
        others += input_files(project, row.variant, row.label)
        others += [path for key, path in places.spec_for(row.stage).named_paths() if key != "container.context"]
    found = ["pyproject.toml", project.noxfile.name, *others, *_OF_THE_TEST_RUN]
    return [path for path in dict.fromkeys(found) if not os.path.isabs(path)]


def why_untouched(project: Project, job: CiJob, change: Change, pipeline_files: Iterable[str]) -> str | None:
    """The reason, if the change cannot touch the job."""
    ci = job.ci
    wanted, unwanted, settings = (
        [from_root(change.folder, pattern) for pattern in group]
        for group in (ci.paths, ci.paths_ignore, settings_files(project, job))
    )
    if any(map(matcher([*settings, *pipeline_files]).fullmatch, change.files)):
        return None
    is_ignored, is_wanted = matcher(unwanted).fullmatch, matcher(wanted).fullmatch
    left = [path for path in change.files if not is_ignored(path)]
    if not left:
        return f"all that changed since {change.since} is in `ci.paths-ignore`"
    # git names a changed submodule, and not the files in it.
    above_wanted = {parent.as_posix() for pattern in wanted for parent in Path(pattern).parents}
    if not wanted or any(is_wanted(path) or path in above_wanted for path in left):
        return None
    return f"nothing in {short_list(ci.paths, 6)} changed since {change.since}"
