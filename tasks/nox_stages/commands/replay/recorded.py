"""Finds the record in a run folder or in an artifact's zip. Nothing is unpacked."""

import lzma
import struct
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from nox_stages.results import store
from nox_stages.results.record import Run
from nox_stages.util.errors import StageError
from nox_stages.util.text import escape_unprintable, short_list

USAGE_HINT = "Give a run folder, or the zip of a stage job's artifact."
# All that zipfile lets through from a damaged, encrypted or oddly compressed archive.
_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    struct.error,
    EOFError,
    RuntimeError,
    ValueError,
    OSError,
)


def _as_path(name: str) -> PurePosixPath:
    return PurePosixPath(name.replace("\\", "/"))  # some Windows tools write backslashes into a zip


def _topmost_record(names: list[str], where: Path) -> str:
    """Of the files called run.json, the topmost. One further down is a test's or the project's own file."""
    depths = {name: len(_as_path(name).parts) for name in names if _as_path(name).name == store.RECORD}
    if not depths:
        raise StageError(f"{where} contains no {store.RECORD}. {USAGE_HINT}")
    least = min(depths.values())
    topmost = sorted(name for name, depth in depths.items() if depth == least)
    if len(topmost) > 1:
        runs = escape_unprintable(short_list([str(_as_path(name).parent) for name in topmost], 6))
        raise StageError(f"{where} contains several runs ({runs}). Give the folder of one.")
    return topmost[0]


def _from_zip(path: Path) -> bytes:
    try:
        with zipfile.ZipFile(path) as archive, archive.open(_topmost_record(archive.namelist(), path)) as member:
            data = member.read(store.LARGEST_RECORD + 1)
    except _ZIP_ERRORS as error:
        cause = escape_unprintable(str(error))
        raise StageError(f"{path} is not a readable zip ({cause}). Download it again, or give a run folder.") from None
    if len(data) > store.LARGEST_RECORD:
        raise StageError(f"the {store.RECORD} in {path} is larger than any record may be. {USAGE_HINT}")
    return data


def _run_folder(path: Path) -> Path:
    """An unpacked artifact, or a whole stage-results, has it a few levels down."""
    for levels in range(4):
        if found := [str(found.relative_to(path)) for found in path.glob("*/" * levels + store.RECORD)]:
            break
    return (path / _topmost_record(found, path)).parent


def read(path: Path) -> Run:
    if path.name == store.RECORD and path.is_file():
        path = path.parent
    if not (path.is_dir() or path.is_file()):  # opening a pipe would wait for ever
        raise StageError(f"{path} is neither a folder nor a file. {USAGE_HINT}")
    found = _run_folder(path) if path.is_dir() else _from_zip(path)
    try:
        return store.read(found) if isinstance(found, Path) else store.parse(found)
    except StageError as error:
        raise StageError(f"{path} cannot be replayed: {escape_unprintable(str(error))}") from None
