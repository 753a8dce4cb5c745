"""Digests of source files, which show whether a file has changed since it was measured."""

import threading
import zlib
from collections.abc import Iterable, Sequence
from importlib import import_module
from importlib.util import decode_source
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from nox_stages.coverage_data import masks
from nox_stages.project import tree
from nox_stages.project.project import Project
from nox_stages.results import store
from nox_stages.results.record import Mask
from nox_stages.util import background, files, fingerprint
from nox_stages.util.fingerprint import Fingerprint
from nox_stages_agent.redact import Redactor

ARCHIVE = "sources.zip"  # in the folder of a run in CI


def read_source(path: Path, hidden: Sequence[Mask] = ()) -> bytes:
    """A file's bytes, with Unix line endings and with the `hidden` spans masked."""
    source = path.read_bytes().replace(b"\r\n", b"\n")
    return masks.apply(source, hidden) if hidden else source


def decode(source: bytes) -> str:
    try:
        return decode_source(source)
    except (SyntaxError, UnicodeDecodeError):  # not Python, but a file that a coverage plugin measures
        return source.decode(errors="replace")


def text_digest(path: Path, hidden: Sequence[Mask] = ()) -> str | None:
    """The digest that a run records for a file, or None if the file is missing."""
    try:
        return files.digest(read_source(path, hidden))
    except (OSError, ValueError):
        return None


def stored_copy(folder: Path, name: str) -> bytes | None:
    """A run folder's copy of a measured file, if it has one."""
    try:
        if (folder / store.SOURCES / name).is_file():
            return read_source(folder / store.SOURCES / name)
        with ZipFile(folder / ARCHIVE) as archive:
            return archive.read(name)
    except (OSError, ValueError, KeyError, BadZipFile, zlib.error):
        return None


class Snapshot:
    """The digests of the project's source as a run begins, so that an edit during the run is noticed too.

    Each is of the masked text, so that no one can test a guess at a secret against it.
    """

    def __init__(self, project: Project, redactor: Redactor) -> None:
        self._root = project.root
        self._masker = masks.Masker(redactor, project.work_dir / "masks")
        self._masks: dict[Path, tuple[Mask, ...]] = {}
        self._at_start: dict[str, Fingerprint] = {}
        self._thread = threading.Thread(target=self._take, args=[project], daemon=True)
        self._thread.start()
        background.when_idle(lambda: import_module("coverage"))  # needed afterwards

    def _take(self, project: Project) -> None:
        self._at_start = self._scan(path for path in tree.listing(project) if path.endswith(".py"))

    def _scan(self, paths: Iterable[str]) -> dict[str, Fingerprint]:
        return fingerprint.of_files(self._root, paths, digest=self._masked_digest)

    def _masked_digest(self, path: Path) -> str:
        source = read_source(path)
        digest = files.digest(source)
        hidden = self._masks[path] = self._masker.masks(source, digest)
        return files.digest(masks.apply(source, hidden)) if hidden else digest

    def has(self, path: str) -> bool:
        """Whether the file was there when the run began."""
        self._thread.join(600)
        return path in self._at_start

    def digest(self, path: str) -> tuple[str | None, tuple[Mask, ...]]:
        """A file's digest and masks: from the start of the run if it was there, else from now. None if it is gone."""
        found = self._at_start[path] if self.has(path) else self._scan([path]).get(path)
        return (found.digest, self._masks[self._root / path]) if found else (None, ())
