"""Finds the shell's variables that a stage's code reads, beyond those that the settings pass."""

import os
import posixpath
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from nox_stages.plan import variables
from nox_stages.plan.plan import Plan, make_plan
from nox_stages.project import tree, variable_reads
from nox_stages.project.project import RESULTS, Project
from nox_stages.util import files
from nox_stages.util.errors import StageError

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


def _read_sources(root: Path, paths: list[str], args: list[str]) -> dict[str, bytes]:
    named = {os.path.normpath(arg) for arg in args if not os.path.isabs(arg)}
    sources = {}
    for path in named.union(paths):
        is_code = path in named or _CODE.search(path)
        if path == "noxfile.py" or path.startswith(f"{RESULTS}/") or not (is_code or _CONFIGURATION.search(path)):
            continue
        if os.path.isfile(root / path):
            with suppress(StageError):
                sources[path] = files.read_bytes(root / path, _MAX_CODE_SIZE if is_code else _MAX_CONFIGURATION_SIZE)
    return sources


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
        self._reads: dict[str, set[str]] = {}
        self._has_tests = has_tests and plan.selection is not None
        self.sources = _read_sources(root, paths, named)
        self._tests: list[str] = []
        self._other_tests: list[str] = []
        if has_tests and (chosen := plan.selection):
            self._tests = from_root(chosen.own.paths or ["."])
            self._other_tests = from_root(path for other in chosen.others if not other.marker for path in other.paths)
        elif re.search(r"\b(pytest|unittest)\b", self.commands):
            self._tests = [arg for arg in named if os.path.exists(root / arg)] or from_root(["."])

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
            users = {user for user, text in self.sources.items() if stem in text and pattern.search(text)} - seen
            seen |= users
            pending += users
        return False

    def search(self, names: set[str], project_name: str) -> None:
        reads = variable_reads.Reads(names, self.sources, project_name)
        self._reads = {path: reads.of(path) for path in sorted(self.sources)}

    def _read_by(self, names: set[str], is_used: Callable[[str], bool]) -> dict[str, str]:
        found: dict[str, str] = {}
        for path, read in self._reads.items():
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
        build_files = {path: text for path, text in self.sources.items() if _BUILD_FILE.search(path)}

        def is_used(path: str) -> bool:
            if path in build_files:
                return True
            stem, pattern = _mention(path)
            return path.endswith(".py") and any(stem in text and pattern.search(text) for text in build_files.values())

        return self._read_by(names, is_used)


def _own_checkout(project: Project, plan: Plan, names: set[str]) -> _Checkout:
    checkout = _Checkout(project.root, tree.listing(project), plan, has_tests=not plan.stage.source)
    # The rest of this file is metadata, and settings that name the variables of other stages.
    checkout.sources["pyproject.toml"] = repr([project.tool("pytest"), project.tool("pytest_env")]).encode()
    checkout.search(names, project.name)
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
    theirs.search(names, "")
    return theirs.read_by_stage(names) | _own_checkout(project, plan, names).read_by_stage(names)
