"""uv's workspaces, whose members share one lock file."""

import glob
import os
from pathlib import Path

from nox_stages.util import files
from nox_stages.util.errors import StageError


def members(folder: Path, uv_settings: object) -> list[Path]:
    def matching(key: str) -> set[Path]:
        patterns = files.strings(files.table(uv_settings, "workspace").get(key))
        found = (path for pattern in patterns for path in glob.glob(pattern, root_dir=folder, recursive=True))
        return {Path(os.path.normpath(folder / path)) for path in found}

    return sorted(path for path in matching("members") - matching("exclude") if (path / "pyproject.toml").is_file())


def settings_in(folder: Path) -> dict[str, object]:
    return files.table(files.read_toml(folder / "pyproject.toml"), "tool", "uv")


def lock_file(root: Path) -> str | None:
    """The project's uv.lock, or that of the workspace that it belongs to, relative to the project."""
    for levels, folder in enumerate([root, *root.parents]):
        if os.path.isfile(folder / "uv.lock"):
            return (
                "../" * levels + "uv.lock" if folder == root or root in members(folder, settings_in(folder)) else None
            )
    return None


def top(root: Path) -> Path:
    """The root of the project's workspace: the folder of its lock file, else its own."""
    return Path(os.path.normpath(root / (lock_file(root) or "uv.lock"))).parent


def root_of(root: Path) -> Path:
    """The root of the workspace that the project is a member of, with or without a lock file. Else its own."""
    return next((folder for folder in root.parents if root in members(folder, _readable_settings(folder))), root)


def settings_for(root: Path) -> dict[str, object]:
    """The settings that uv would read in this folder: the nearest ones, from the root of any workspace upwards."""
    folders = [root, *root.parents]
    for folder in folders[folders.index(root_of(root)) :]:
        if os.path.isfile(folder / "uv.toml"):
            return files.read_toml(folder / "uv.toml")
        if settings := _readable_settings(folder):
            return settings
    return {}


def _readable_settings(folder: Path) -> dict[str, object]:
    """uv passes over a pyproject.toml above the project that it cannot read."""
    try:
        return settings_in(folder)
    except (StageError, OSError):
        return {}
