"""The few things that must be known of pytest's settings before pytest runs."""

import os
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from nox_stages.util import files
from nox_stages.util.arguments import option_values

_FILES = ("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg")


class PytestConfig(msgspec.Struct, frozen=True):
    addopts: list[str]
    testpaths: list[str]
    python_files: list[str]
    python_classes: list[str]
    python_functions: list[str]
    norecursedirs: list[str]


class CovOptions(msgspec.Struct, frozen=True):
    """What pytest-cov's options ask for, which the stage's own measurement takes over."""

    source: list[str]
    branch: bool
    config_file: str | None
    fail_under: float | None


def _section(path: Path) -> dict[str, Any] | None:
    """pytest's settings in a file, or None if pytest would skip the file."""
    if not path.is_file():
        return None
    if path.suffix != ".toml":
        section = files.read_ini(path).get("tool:pytest" if path.suffix == ".cfg" else "pytest")
        return section if section is not None or "pytest" not in path.name else {}
    if path.name != "pyproject.toml":
        return files.table(files.read_toml(path), "pytest")
    native = files.table(files.read_toml(path), "tool", "pytest")
    return files.table(native, "ini_options") if "ini_options" in native else native or None


def split(value: object) -> list[str]:
    try:
        return shlex.split(value) if isinstance(value, str) else files.strings(value)
    except ValueError:  # pytest will say what is wrong with it
        return []


def _candidates(root: Path, paths: Sequence[str], args: Sequence[str], cwd: str) -> list[Path]:
    """The files that pytest would try, upwards from the common ancestor of its paths."""
    if named := option_values(args, "-c", "--config-file"):
        return [root / cwd / named[-1]]
    inner = [Path(os.path.normpath(root / path.partition("::")[0])) for path in paths or [cwd]]
    start = Path(os.path.commonpath(inner)) if inner and all(path.is_relative_to(root) for path in inner) else root
    return [folder / name for folder in (start, *start.parents) if folder.is_relative_to(root) for name in _FILES]


def read(root: Path, paths: Sequence[str], args: Sequence[str], cwd: str = ".") -> PytestConfig:
    """The settings of a pytest that is started in `cwd`, on `paths`, and with further `args`. Both are from `root`."""
    sections = map(_section, _candidates(root, paths, args, cwd))
    found = next((section for section in sections if section is not None), {})
    overrides = option_values([*split(found.get("addopts")), *args], "-o", "--override-ini")
    found = found | dict(override.partition("=")[::2] for override in overrides)
    return PytestConfig(
        split(found.get("addopts")),
        split(found.get("testpaths")),
        split(found.get("python_files")) or ["test_*.py", "*_test.py"],
        split(found.get("python_classes")) or ["Test"],
        split(found.get("python_functions")) or ["test"],
        split(found.get("norecursedirs")) or ["*.egg", "_darcs", "build", "CVS", "dist", "venv", "{arch}"],
    )


def cov_options(args: Iterable[str]) -> CovOptions:
    listed = list(args)
    source: list[str] = []
    values: dict[str, str] = {}
    for arg, following in zip(listed, [*listed[1:], "-"], strict=False):
        name, equals, value = arg.partition("=")
        value = value if equals else "" if following.startswith("-") else following
        if name == "--cov-reset":
            source.clear()
        elif name == "--cov":
            source.append(value)
        else:
            values[name] = value
    try:
        threshold = float(values["--cov-fail-under"])
    except (KeyError, ValueError):
        threshold = None
    config_file = values.get("--cov-config")
    # As in pytest-cov, a bare --cov leaves the choice of source to the coverage settings.
    return CovOptions(source if all(source) else [], "--cov-branch" in values, config_file, threshold)
