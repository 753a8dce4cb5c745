"""The state of the files that tests may depend on."""

import os
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from nox_stages.affected.store import IN_PLACE
from nox_stages.project import tree
from nox_stages.project.file_kinds import is_noise, may_be_read
from nox_stages.project.project import Project
from nox_stages.util import files, fingerprint
from nox_stages.util.fingerprint import Fingerprint

_MAX_HASHED = 32 * files.MEGABYTE
_EXECUTABLE = " x"  # ends such a file's digest


def _digest(path: Path) -> str:
    status = path.stat()
    if path.is_file():
        digest = files.file_digest(path) if status.st_size <= _MAX_HASHED else f"{status.st_size} {status.st_mtime_ns}"
        return digest + _EXECUTABLE * bool(status.st_mode & stat.S_IXUSR)
    return "not a file"


def content_digest(state: Fingerprint) -> str:
    return state.digest.removesuffix(_EXECUTABLE)


def is_executable(state: Fingerprint) -> bool:
    return state.digest.endswith(_EXECUTABLE)


def fingerprints(root: Path, names: Iterable[str], before: Mapping[str, Fingerprint]) -> dict[str, Fingerprint]:
    return fingerprint.of_files(
        root, (name for name in names if not name.startswith(IN_PLACE)), before=before, digest=_digest
    )


def project_files(project: Project) -> tuple[set[str], set[str]]:
    """The project's own files, and what git ignores: files, and folders without their contents."""
    ignored = (
        tree.git(project.root, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory") or ""
    )
    ours = Path(os.path.relpath(project.nox_folder, project.root)).as_posix() + "/"
    own, others = (
        {name for name in names if name and not is_noise(name)}
        for names in (tree.listing(project), ignored.split("\0"))
    )
    # git also names a folder in which each file is ignored, such as one with only a __pycache__ left.
    return own, {name for name in others if not (name.startswith(ours) or ours.startswith(name))}


def listing_digest(folder: Path) -> str:
    with suppress(OSError):
        return fingerprint.of_value(sorted(ascii(name) for name in os.listdir(folder) if may_be_read(name)))
    return ""


def drop_bytecode(root: Path, names: Iterable[str]) -> None:
    """Python takes bytecode for current if the size and the whole second match, so two quick saves can run old code."""
    for path in (root / name for name in names if name.endswith(".py")):
        with suppress(OSError):
            edited = path.stat().st_ctime_ns
            for cached in (path.parent / "__pycache__").glob(f"{path.stem}.*.pyc"):
                if cached.stat().st_mtime_ns <= edited:
                    cached.unlink()
