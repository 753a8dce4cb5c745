"""Copies the files that a stage's `artifacts` match into its run folder."""

import glob
import os
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from nox_stages.plan.plan import Plan
from nox_stages.project.project import Project
from nox_stages.results import store
from nox_stages.results.record import Artifact
from nox_stages.util import files
from nox_stages.util.text import escape_unprintable, short_list
from nox_stages_agent.redact import Redactor, Stream

MAX_BYTES = 1000 * files.MEGABYTE
MAX_FILES = 5000
_NEVER = (".git", ".venv", ".tox")
_NOT_UPLOADABLE = re.compile(r'[":<>|*?\\]|%(?=[0-9A-F]{2})')  # one such name fails a whole upload
_CLOCK_SLACK = 2  # seconds; file systems round their times


def _walk(top: Path, is_wanted: Callable[[Path], bool]) -> Iterator[Path]:
    """A folder and all below it. Links to folders are not followed, since they may form a cycle."""
    for parent, folders, names in os.walk(top):
        folders[:] = sorted(name for name in folders if is_wanted(Path(parent, name)))
        yield from (Path(parent), *(Path(parent, name) for name in sorted(names)))


def _glob(root: Path, pattern: str, is_wanted: Callable[[Path], bool]) -> Iterator[Path]:
    start, any_depth, rest = pattern.partition("**/")
    for match in (root / name for name in (sorted(glob.iglob(start, root_dir=root)) if start else ["."])):
        if any_depth:
            folders = filter(Path.is_dir, _walk(match, is_wanted))
            yield from (path for folder in folders for path in _glob(folder, rest, is_wanted))
        else:
            yield match


def _matches(root: Path, pattern: str, ours: list[Path]) -> Iterator[Path]:
    """A folder stands for all the files below it."""

    def is_wanted(path: Path) -> bool:
        real = Path(os.path.realpath(path))  # a link must not carry other files of this machine into an upload
        return real.is_relative_to(root) and path.name not in _NEVER and not any(map(real.is_relative_to, ours))

    for match in filter(is_wanted, _glob(root, pattern, is_wanted)):
        yield from (path for path in (match, *_walk(match, is_wanted)) if path.is_file() and is_wanted(path))


def _has_secret(path: Path, redactor: Redactor) -> bool:
    secrets = [spelling.encode(errors="surrogateescape") for spelling in redactor.spellings]
    tail, longest = b"", max(map(len, secrets), default=0)
    with path.open("rb") as file:
        while secrets and (chunk := file.read(files.MEGABYTE)):
            text = tail + chunk
            if any(secret in text for secret in secrets):
                return True
            tail = text[-longest:]
    return False


def _copy(path: Path, target: Path, redactor: Redactor) -> None:
    """Only a file that contains one of the stage's secrets is changed."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if not _has_secret(path, redactor):
        shutil.copyfile(path, target)
        return
    stream = Stream(redactor)
    with path.open("rb") as source, target.open("wb") as copy:
        while chunk := source.read(files.MEGABYTE):
            copy.write(stream.feed(chunk))
        copy.write(stream.feed(b"", final=True))


def keep(project: Project, plan: Plan, folder: Path, began: float) -> tuple[tuple[Artifact, ...], tuple[str, ...]]:
    """Returns the files that were kept, and notes on those that were not."""
    root, redactor = plan.folder.resolve(), plan.redactor()
    ours = [path.resolve() for path in (project.results, project.nox_folder) if not root.is_relative_to(path.resolve())]
    found = {pattern: list(_matches(root, pattern, ours)) for pattern in plan.stage.artifacts}
    notes = [f"{pattern} matches no file" for pattern, paths in found.items() if not paths]
    kept: list[Artifact] = []
    too_much, room = [], MAX_BYTES
    for path in dict.fromkeys(path for paths in found.values() for path in paths):
        name = redactor.text(escape_unprintable(path.relative_to(root).as_posix()))
        name = _NOT_UPLOADABLE.sub(lambda found: f"%{ord(found[0]):02X}", name)
        try:
            status = path.stat()
            if status.st_size > room or len(kept) == MAX_FILES:
                too_much.append(name)
                continue
            _copy(path, folder / store.ARTIFACTS / name, redactor)
        except OSError as error:
            notes.append(f"{name} could not be kept: {error.strerror}")
            continue
        room -= status.st_size
        is_older = max(status.st_mtime, status.st_ctime) < began - _CLOCK_SLACK
        kept.append(Artifact(path=name, size=status.st_size, is_older=is_older))
    if too_much:
        limit = f"{MAX_BYTES // files.MEGABYTE:,} MB in {MAX_FILES:,} files"
        notes.append(f"left out {short_list(too_much)}: a run keeps at most {limit}")
    return tuple(kept), tuple(notes[:100])
