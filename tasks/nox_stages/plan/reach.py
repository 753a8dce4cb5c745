"""Finds the project's test files by their names, and says from the settings alone which stage would take one."""

import os
import posixpath
import re
from functools import cached_property
from pathlib import PurePosixPath

from nox_stages.plan import selection
from nox_stages.project import data_folders, tree
from nox_stages.project.helper_modules import is_helper
from nox_stages.project.project import Project
from nox_stages.project.pytest_config import PytestConfig
from nox_stages.settings.settings import Row
from nox_stages.util.text import short_list
from nox_stages_agent.protocol.known_failures import matches_glob

_OF_ANOTHER_PROJECT = ("pyproject.toml", "setup.py", ".git")


def _is_in_scope(project: Project, file: PurePosixPath, top: PurePosixPath, config: PytestConfig) -> bool:
    """Fixtures, examples and vendored code have files that are named like tests, too."""
    for folder in file.parents[: len(file.parts) - len(top.parts) - 1]:
        if any(folder.match(pattern) for pattern in config.norecursedirs if pattern.strip("./")):
            return False
        if any(os.path.exists(project.root / folder / name) for name in _OF_ANOTHER_PROJECT):
            return False
    return True


def test_files(project: Project) -> list[str]:
    """Those that a bare `pytest` would find, those in tests/ or test/, and those in a stage's `tests`."""
    configs: dict[str, PytestConfig] = {}  # by the folder to search
    rows = {(row.stage.cwd, row.stage.tests): row for row in project.settings.distinct_rows() if not row.stage.source}
    for row in rows.values():
        config = selection.pytest_settings(project, row)
        for top in (*(row.stage.tests or ()), *selection.testpaths(project, row), "tests", "test"):
            configs.setdefault(os.path.normpath(top), config)
    found, data = set(), data_folders.without_code(project)
    for top, config in configs.items():
        if top.startswith("..") or os.path.isabs(top):
            continue
        patterns = [pattern for pattern in config.python_files if pattern.strip("./")]
        for name in tree.walk(project.root, top, data):
            if not name.endswith(".py") or name in found:
                continue
            file = PurePosixPath(name)
            is_candidate = any(map(file.match, patterns)) and _is_in_scope(project, file, PurePosixPath(top), config)
            if is_candidate and not is_helper(project.root / name, config):
                found.add(name)
    return sorted(found - tree.ignored(project.root, sorted(found)))


class Reach:
    """The tests that one variant of a stage may run."""

    def __init__(self, project: Project, row: Row) -> None:
        self._project, self.row = project, row
        self._contains: dict[str, bool] = {}

    @cached_property
    def marker(self) -> str:
        return selection.marker_of(self.row.stage, selection.pytest_settings(self._project, self.row).addopts)

    @cached_property
    def _paths_of_command(self) -> list[str]:
        """Those that it names. A script stands for its folder, whose tests it may load."""
        project, stage = self._project, self.row.stage
        words = {word for text in selection.command_texts(project, self.row) for word in re.findall(r"[\w./-]+", text)}
        paths = list(stage.tests or ())
        for word in words:
            for spelling in (word, word.replace(".", "/").strip("/")):  # `python -m tests.smoke`
                path = posixpath.normpath(posixpath.join(stage.cwd, spelling))
                if "test" in path and os.path.exists(project.root / path):
                    paths.append(path if os.path.isdir(project.root / path) else posixpath.dirname(path) or path)
        return paths or (selection.testpaths(project, self.row) if words & {"pytest", "unittest"} else [])

    def ignores(self, test: str) -> bool:
        file = test.partition("::")[0]
        for entry in (written.removeprefix("./").rstrip("/") for written in self.row.stage.ignore):
            if "*" in entry and "::" not in entry:
                if matches_glob(entry, file) or matches_glob(f"{entry}/*", file):
                    return True
            elif test == entry or test.startswith((f"{entry}/", f"{entry}::", f"{entry}[")):
                return True
        return False

    def may_contain(self, test: str) -> bool:
        file = test.partition("::")[0]
        if file not in self._contains:
            self._contains[file] = self._may_contain_file(file)
        return self._contains[file] and not self.ignores(test)

    def _may_contain_file(self, file: str) -> bool:
        project, row = self._project, self.row
        if row.stage.runs_commands and not row.stage.source:
            return any(PurePosixPath(file).is_relative_to(path) for path in self._paths_of_command)
        return selection.may_contain(project, row, file)


class Reaches:
    """Variants that select alike, as on several Pythons, share one `Reach`."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._by_settings: dict[str, Reach] = {}
        for row in project.settings.distinct_rows():
            self.of(row)

    def of(self, row: Row) -> Reach:
        stage = row.stage
        key = repr(
            (
                row.name,
                stage.cwd,
                stage.tests,
                stage.marker,
                stage.ignore,
                stage.pytest_args,
                stage.command,
                stage.commands,
            )
        )
        return self._by_settings.setdefault(key, Reach(self._project, row))

    def why_left_out(self, test: str) -> str | None:
        """What keeps a file from every stage. For a test, the settings can only tell of an `ignore`."""
        reaches = self._by_settings.values()
        if ignoring := [reach.row.name for reach in reaches if reach.ignores(test)]:
            return f"in `ignore` of {short_list(list(dict.fromkeys(ignoring)))}"
        if "::" in test:
            return None
        containing = [reach.row for reach in reaches if reach.may_contain(test)]
        if any(not row.stage.runs_commands for row in containing):
            return "added after its stage ran, or left out by pytest's `--ignore` or `collect_ignore`"
        if containing:
            return f"left to the command of {containing[0].name}, which did not load it"
        return "outside every stage's `tests` and pytest's `testpaths`"
