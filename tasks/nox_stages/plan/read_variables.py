"""Finds the shell's variables that a stage's code reads, beyond those that the settings pass."""

import os
import posixpath
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path, PurePosixPath

import msgspec
from msgspec.structs import replace

from nox_stages.plan import variables
from nox_stages.plan.plan import Plan, make_plan
from nox_stages.project import tree, variable_reads
from nox_stages.project.project import RESULTS, Project
from nox_stages.util import files, fingerprint
from nox_stages.util.errors import StageError
from nox_stages.util.fingerprint import Fingerprint
from nox_stages.util.version import __version__

_CODE = re.compile(
    r"\.(py|pyx|pxi|ipynb|sh|bash|zsh|bat|cmd|ps1|mk|cmake|c|cc|cpp|cxx|cu|cuh|hip|h|hpp|rs|go|js|ts|jl|R|f90)$"
    r"|(^|/)(Makefile|CMakeLists\.txt|(bin|scripts)/[\w-]+)$"
)
_CONFIGURATION = re.compile(r"\.(ya?ml|toml|ini|cfg|conf|json|jsonnet|gin|env|j2|jinja2?|feature|robot)$")
_MAX_CODE_SIZE = 2 * files.MEGABYTE
_MAX_CONFIGURATION_SIZE = 128 * 1024  # a larger one is data
_TEST_FOLDERS = {"test", "tests"}
_TOOLING = {"benchmark", "benchmarks", "bin", "ci", "doc", "docs", "example", "examples", "scripts", "tools"}
_PYTEST_FILES = {"pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "tox.ini", "setup.cfg", "pyproject.toml"}
_BUILD_FILE = re.compile(r"(^|/)(setup\.py|(hatch|pdm)_build\.py|build\.rs|CMakeLists\.txt)$|\.cmake$|^build\.py$")


class _Index(msgspec.Struct):
    """Which variables each file reads. Searching a large project takes seconds, so this is kept between runs."""

    key: str = ""
    names: set[str] = set()  # those that were searched for
    files: dict[bytes, Fingerprint] = {}  # in place of a digest, the names that the file reads


def _searched_files(paths: list[str], args: list[str]) -> list[str]:
    named = {os.path.normpath(arg) for arg in args if not os.path.isabs(arg)}
    wanted = named.union(path for path in paths if _CODE.search(path) or _CONFIGURATION.search(path))
    return sorted(path for path in wanted if path != "noxfile.py" and not path.startswith(f"{RESULTS}/"))


def _contents(path: Path) -> bytes:
    """Empty for what is no regular file, or is too large to be anything but data."""
    with suppress(StageError):
        if os.path.isfile(path):
            return files.read_bytes(
                path, _MAX_CONFIGURATION_SIZE if _CONFIGURATION.search(path.name) else _MAX_CODE_SIZE
            )
    return b""


def _search(root: Path, paths: list[str], names: set[str], project_name: str, cache: Path) -> dict[str, set[str]]:
    """The variables that each file reads, of `names` and perhaps of others."""
    index, key = _Index(), ascii([__version__, str(root), project_name])
    with suppress(OSError, msgspec.DecodeError):
        index = msgspec.msgpack.decode(cache.read_bytes(), type=_Index)
    if index.key != key or not names <= index.names:
        index = _Index(key, names | index.names)
    reads = variable_reads.Reads(index.names, project_name)
    before = {os.fsdecode(path): known for path, known in index.files.items()}
    now = fingerprint.of_files(
        root, paths, before=before, digest=lambda path: " ".join(reads.of(path.name, _contents(path)))
    )
    if now.items() - before.items() and cache.parent.is_dir():
        index.files |= {os.fsencode(path): known for path, known in now.items()}
        with suppress(OSError):
            files.write_atomic(cache, msgspec.msgpack.encode(index))
    return {path: set(known.digest.split()) for path, known in now.items() if known.digest}


def _is_below(path: str, folders: list[str]) -> bool:
    return any(PurePosixPath(path).is_relative_to(folder) for folder in folders)


def _mention(path: str) -> tuple[bytes, re.Pattern[bytes]]:
    """How another file or a command would refer to this one: a substring to look for first, and the whole pattern."""
    file = PurePosixPath(path)
    if file.name == "Makefile":
        return b"make", re.compile(rb"""(?m)(^\s*|["'])make(["']| \S+$|$)""")
    stem = os.fsencode(file.parent.name if file.stem in ("__init__", "__main__") else file.stem)
    as_module = rb"|(?:import|from|-m)\W+[\w.]*\b%b\b" % re.escape(stem) if file.suffix == ".py" else b""
    by_name = b"" if file.name.startswith("__") else rb"\b%b\b" % re.escape(os.fsencode(file.name))
    return stem, re.compile((by_name + as_module).removeprefix(b"|"))


class _Checkout:
    """The files of one checkout, and which of them a stage uses."""

    def __init__(self, root: Path, paths: list[str], plan: Plan, *, has_tests: bool) -> None:
        commands = [*plan.stage.before, plan.args, *plan.commands.values(), *plan.stage.after] if has_tests else []
        self.commands = "\n".join(" ".join(command) for command in commands)

        def from_root(paths: Iterable[str]) -> list[str]:
            return [posixpath.normpath(posixpath.join(plan.stage.cwd, path.partition("::")[0])) for path in paths]

        named = from_root(self.commands.split())
        self.reads: dict[str, set[str]] = {}  # by file
        self._has_tests = has_tests and plan.stage_filter is not None
        self._root, self.paths = root, _searched_files(paths, named)
        self._tests: list[str] = []
        self._other_tests: list[str] = []
        if has_tests and (chosen := plan.stage_filter):
            self._tests = from_root(chosen.own.paths or ["."])
            self._other_tests = from_root(path for other in chosen.others if not other.marker for path in other.paths)
        elif re.search(r"\b(pytest|unittest)\b", self.commands):
            self._tests = [arg for arg in named if os.path.exists(root / arg)] or from_root(["."])

    @cached_property
    def _sources(self) -> dict[str, bytes]:
        """All of them, which only a read outside the packages and tests makes necessary."""
        return {path: _contents(self._root / path) for path in self.paths if path != "pyproject.toml"}

    def _is_used_directly(self, path: str) -> bool:
        """The project's packages, the stage's tests, and the conftest.py files above those."""
        file = PurePosixPath(path)
        is_ours = _is_below(path, self._tests) and not _is_below(path, self._other_tests)
        if file.name == "conftest.py":
            return is_ours or any(_is_below(test, [str(file.parent)]) for test in self._tests)
        if _BUILD_FILE.search(path) and len(file.parts) == 1:
            return False
        if file.name in _PYTEST_FILES and len(file.parts) == 1:
            return bool(self._tests)
        if fnmatchcase(file.name, "test_*.py") or file.name.endswith("_test.py"):
            return is_ours
        if _TEST_FOLDERS & set(file.parts):  # helpers and data, which a fixture may load by a computed name
            return is_ours or (self._has_tests and not _is_below(path, self._other_tests))
        if len(file.parts) == 1 or file.parts[0] in _TOOLING or file.parts[0].startswith("."):
            return is_ours and _is_below(path, [test for test in self._tests if test != "."])
        return True

    def _is_used(self, path: str) -> bool:
        """Scripts and helpers count if the stage's command or a file that it uses mentions them."""
        pending, seen = [path], {path}
        while pending:
            current = pending.pop()
            if self._is_used_directly(current):
                return True
            stem, pattern = _mention(current)
            if pattern.search(os.fsencode(self.commands)):
                return True
            users = {user for user, text in self._sources.items() if stem in text and pattern.search(text)} - seen
            seen |= users
            pending += users
        return False

    def _read_by(self, names: set[str], is_used: Callable[[str], bool]) -> dict[str, str]:
        found: dict[str, str] = {}
        for path, read in self.reads.items():
            new = (read & names) - found.keys()
            if new and is_used(path):
                found |= dict.fromkeys(new, os.fsencode(path).decode(errors="replace"))
        return found

    def read_by_stage(self, names: set[str]) -> dict[str, str]:
        """Each of `names` that the stage's code reads, and one place that reads it."""
        found = self._read_by(names, self._is_used)
        return found | dict.fromkeys(variable_reads.in_text(self.commands) & names, "the stage's command")

    def read_by_build(self, names: set[str]) -> dict[str, str]:
        """As `read_by_stage`, for the build's own files and the modules that they import."""
        build_files = {path: _contents(self._root / path) for path in self.paths if _BUILD_FILE.search(path)}

        def is_used(path: str) -> bool:
            if path in build_files:
                return True
            stem, pattern = _mention(path)
            return path.endswith(".py") and any(stem in text and pattern.search(text) for text in build_files.values())

        return self._read_by(names, is_used)


def _own_checkout(project: Project, plan: Plan, names: set[str]) -> _Checkout:
    checkout = _Checkout(project.root, tree.listing(project), plan, has_tests=not plan.stage.source)
    checkout.reads = _search(project.root, checkout.paths, names, project.name, project.work_dir / "variable-reads")
    # The rest of this file is metadata, and settings that name the variables of other stages.
    checkout.reads["pyproject.toml"] = variable_reads.in_text(
        repr([project.tool("pytest"), project.tool("pytest_env")])
    )
    return checkout


def with_reads(project: Project, plan: Plan) -> Plan:
    """The plan with the variables that the project's code, tests and build read."""
    stage, shell = plan.stage, plan.request.shell
    for_tests = variables.passable(stage, shell, plan.variables)
    for_build = variables.passable(stage, shell, plan.installer_variables)
    if stage.source or not (for_tests or for_build):
        return plan
    checkout = _own_checkout(project, plan, for_tests | for_build)
    by_tests, by_build = checkout.read_by_stage(for_tests), checkout.read_by_build(for_build)
    if not by_tests and not by_build:
        return plan
    return make_plan(project, replace(plan.request, read_by_tests=by_tests, read_by_build=by_build))


def read_with_source(project: Project, plan: Plan) -> dict[str, str]:
    """What a stage with a `source` reads and does not get, with a file for each. The source must be checked out."""
    names = variables.passable(plan.stage, plan.request.shell, plan.variables)
    if not names:
        return {}
    theirs = _Checkout(plan.folder, list(tree.walk(plan.folder)), plan, has_tests=True)
    theirs.reads = _search(plan.folder, theirs.paths, names, "", project.work_dir / f"variable-reads-{plan.name}")
    return theirs.read_by_stage(names) | _own_checkout(project, plan, names).read_by_stage(names)
