"""Which of the host's folders a container sees, and where."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from nox_stages.places.spec import PlaceRequest
from nox_stages.util.arguments import option_values


class Mount(NamedTuple):
    source: Path
    target: PurePosixPath
    is_read_only: bool = False

    @property
    def option(self) -> str:
        """As docker, podman and Apptainer all take it."""
        fields = ["type=bind", f"source={self.source}", f"target={self.target}", *["readonly"] * self.is_read_only]
        row = io.StringIO()
        csv.writer(row, lineterminator="").writerow(fields)  # the engines read it as CSV
        return f"--mount={row.getvalue()}"


class Mounts:
    """Translates paths. The deepest mount decides, and among equals the first."""

    def __init__(self, mounts: Iterable[Mount]) -> None:
        self._mounts = [mount._replace(source=mount.source.resolve()) for mount in mounts]
        self._by_source = sorted(self._mounts, key=lambda mount: -len(mount.source.parts))
        self._by_target = sorted(self._mounts, key=lambda mount: -len(mount.target.parts))

    def __str__(self) -> str:
        return ", ".join(str(mount.source) for mount in self._mounts) or "nothing"

    def inside(self, path: Path) -> str | None:
        for real in (path, path.resolve()):
            for source, target, _ in self._by_source:
                if real.is_relative_to(source):
                    return str(target.joinpath(*real.relative_to(source).parts))
        return None

    def has_own_mount(self, path: Path) -> bool:
        return path.resolve() in (mount.source for mount in self._mounts)

    def outside(self, path: str) -> Path | None:
        for source, target, _ in self._by_target:
            if PurePosixPath(path).is_relative_to(target):
                return source.joinpath(*PurePosixPath(path).relative_to(target).parts)
        return None


def target_of(path: Path) -> PurePosixPath:
    """Where a path is mounted: at the host's own path, so that tracebacks and editable installs work on both sides."""
    return PurePosixPath("/" + path.as_posix().replace(":", "", bool(path.drive)).lstrip("/"))


def writable_folders(request: PlaceRequest, is_usable: Callable[[Path], object]) -> list[Path]:
    """The folders that a stage writes to. The project's own replaces a folder above it that is not usable."""
    project = request.project
    top = request.writable if is_usable(request.writable) else project.root
    return [top] if project.work_dir.is_relative_to(top) else [top, project.work_dir]


def needed(request: PlaceRequest, options: Sequence[str]) -> list[Mount]:
    """What the stage needs, apart from what `container.options` mounts already."""
    in_options = {piece for option in options for piece in re.split("[:,=]", option)}
    writable = writable_folders(request, lambda folder: str(folder) not in in_options)
    readable = [path for path in request.readable if not path.is_relative_to(writable[0])]
    return [
        *(Mount(path, target_of(path)) for path in writable),
        *(Mount(path, target_of(path), is_read_only=True) for path in readable if str(path) not in in_options),
    ]


def in_options(root: Path, volumes: Iterable[str], options: Sequence[str]) -> list[Mount]:
    """The user's mounts: `volumes`, each `SOURCE[:TARGET[:FLAGS]]`, and the `--mount`s among the options."""
    pairs = [match.groups() for volume in volumes if (match := re.match(r"((?:\w:[\\/])?[^:]+):?([^:]*)", volume))]
    for row in csv.reader(value for value in option_values(options, "--mount") if "\n" not in value):
        fields = {key: value for key, _, value in (field.partition("=") for field in row)}
        if fields.get("type") == "bind" and (source := fields.get("source") or fields.get("src")):
            pairs.append((source, fields.get("target") or fields.get("destination") or fields.get("dst") or ""))
    return [Mount(root / source, PurePosixPath(target or target_of(root / source))) for source, target in pairs]
