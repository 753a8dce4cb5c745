"""Finds the record in a run folder or in an artifact's zip. Nothing is unpacked."""

import zipfile
import zlib
from pathlib import Path, PurePosixPath

from nox_stages import console
from nox_stages.errors import StageError
from nox_stages.run import store
from nox_stages.run.record import Run


def _the_one(found: list[str], name: str) -> str:
    if not found:
        raise StageError(f"{name} holds no {store.RECORD}. Give a run folder, or the zip of a stage job's artifact.")
    if len(found) > 1:
        runs = console.some(sorted(str(PurePosixPath(path).parent) for path in found), 6)
        raise StageError(f"{name} holds several runs ({runs}). Give the folder of one.")
    return found[0]


def _from_zip(path: Path) -> bytes:
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if PurePosixPath(name).name == store.RECORD]
            with archive.open(_the_one(names, str(path))) as member:
                data = member.read(store.LARGEST_RECORD + 1)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, NotImplementedError) as error:
        raise StageError(f"{path} is not a readable zip ({error}). Download it again, or give a run folder.") from None
    if len(data) > store.LARGEST_RECORD:
        raise StageError(f"the {store.RECORD} in {path} is larger than any record may be")
    return data


def read(path: Path) -> Run:
    folder = path.parent if path.name == store.RECORD else path
    data = None
    if not folder.is_dir():
        data = _from_zip(path)
    elif not (folder / store.RECORD).exists():
        found = [
            one.relative_to(folder).as_posix()
            for pattern in ("*", "*/*", "*/*/*")
            for one in folder.glob(f"{pattern}/{store.RECORD}")
        ]
        folder = (folder / _the_one(found, str(path))).parent
    try:
        return store.read(folder) if data is None else store.parse(data)
    except StageError as error:
        raise StageError(f"{path} cannot be replayed: {error}") from None
