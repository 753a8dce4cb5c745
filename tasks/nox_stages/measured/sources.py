"""Digests of source text, by which data that was measured on other text is told apart."""

import threading
from contextlib import suppress
from pathlib import Path

from nox_stages import files
from nox_stages.project import tree
from nox_stages.project.project import Project


def text_digest(path: Path) -> str | None:
    """The same for any line endings. None for a file that is not there."""
    try:
        return files.digest(path.read_bytes().replace(b"\r\n", b"\n"))
    except (OSError, ValueError):
        return None


class Snapshot:
    """The project's source as it was when a run began, so that an edit during the run shows too."""

    def __init__(self, project: Project) -> None:
        self._root = project.root
        self._digests: dict[str, str | None] = {}
        self._thread = threading.Thread(target=self._take, args=[project], daemon=True)
        self._thread.start()

    def _take(self, project: Project) -> None:
        self._digests = {path: text_digest(self._root / path) for path in tree.listing(project) if path.endswith(".py")}
        with suppress(ImportError):  # needed afterwards, and Nox is idle now
            import coverage  # noqa: F401

    def has(self, path: str) -> bool:
        self._thread.join(600)
        return self._digests.get(path) is not None

    def digest(self, path: str) -> str | None:
        return self._digests[path] if self.has(path) else text_digest(self._root / path)
