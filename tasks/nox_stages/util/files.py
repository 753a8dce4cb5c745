"""File helpers: tolerant reading of users' files, and atomic writing."""

import os
import shutil
import stat
from pathlib import Path
from typing import Any

import webencodings

from nox_stages.util.errors import StageError

MEGABYTE = 1024 * 1024


def display_path(path: Path, seen_from: Path | None = None) -> str:
    """Format a path for a message: relative to `seen_from` (by default the current folder) if it is inside."""
    folder = seen_from or Path.cwd()
    return path.relative_to(folder).as_posix() if path.is_relative_to(folder) else str(path)


def relative(path: Path, folder: Path) -> str:
    """A path from a folder, with forward slashes. It may begin with `..`."""
    return Path(os.path.relpath(path, folder)).as_posix()


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1) if os.fstat(file.fileno()).st_size <= limit else None
    except OSError as error:
        raise StageError(f"cannot read {display_path(path)}: {error.strerror}") from None
    if data is None or len(data) > limit:
        raise StageError(
            f"{display_path(path)} is larger than the limit of {limit // MEGABYTE} MB. Is it the right file?"
        )
    return data


def read_text(path: Path, limit: int = 4 * MEGABYTE, errors: str = "strict") -> str:
    """Read UTF-8 or UTF-16 text, with any byte order mark and line ending."""
    try:
        text: str = webencodings.decode(read_bytes(path, limit), "utf-8", errors)[0]
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise StageError(f"{display_path(path)}:{line}: this is not UTF-8. Save the file as UTF-8.") from None
    if "\0" in text:
        raise StageError(f"{display_path(path)} is not a text file in UTF-8. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_toml(text: str, name: str) -> dict[str, Any]:
    import tomli  # unlike the tomllib of Pythons before 3.15, it reads TOML 1.1, as uv and pixi do

    try:
        return tomli.loads(text)
    except ValueError as error:
        raise StageError(f"{name} is not valid TOML: {error}") from None
    except RecursionError:
        raise StageError(f"{name} is nested too deeply to be read. Is it the right file?") from None


def read_toml(path: Path) -> dict[str, Any]:
    return parse_toml(read_text(path), display_path(path)) if path.exists() else {}


def read_ini(path: Path) -> dict[str, dict[str, str]]:
    """Read an INI file's sections. An invalid file gives none, and is left for its own tool to report."""
    import configparser

    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_string(read_text(path, errors="replace") if path.is_file() else "")
    except configparser.Error:
        return {}
    return {name: dict(parser[name]) for name in parser.sections()}


def table(data: object, *keys: str) -> dict[str, Any]:
    """A nested table of another tool's settings. Empty if it is missing or not a table."""
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}


def strings(value: object) -> list[str]:
    """The strings in a setting of another tool, which may be one value or a list."""
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str)]


def write_atomic(path: Path, data: str | bytes) -> None:
    """Write a file atomically, creating its folder if needed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"{path.name}.{os.getpid()}.part")
    try:
        temporary.write_bytes(data.encode(errors="backslashreplace") if isinstance(data, str) else data)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def remove(path: Path) -> None:
    """Remove a file or folder, including read-only contents."""
    if path.is_symlink() or path.is_file():
        path.unlink()
    elif path.exists():
        shutil.rmtree(path, ignore_errors=True)
        if path.exists():
            for folder, folders, names in os.walk(path):
                for name in (folders + names) if os.name == "nt" else folders:
                    if not os.path.islink(inner := os.path.join(folder, name)):
                        os.chmod(inner, stat.S_IRWXU)
            shutil.rmtree(path)


def make_ignored_folder(path: Path) -> Path:
    """Create a folder that git ignores."""
    if not (path / ".gitignore").exists():
        write_atomic(path / ".gitignore", "*\n")
    return path


def digest(data: bytes) -> str:
    from hashlib import sha256

    return sha256(data).hexdigest()[:32]


def file_digest(path: Path) -> str:
    from hashlib import sha256

    hasher = sha256()
    with path.open("rb") as file:
        while block := file.read(MEGABYTE):
            hasher.update(block)
    return hasher.hexdigest()[:32]
