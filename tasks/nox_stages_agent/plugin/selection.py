"""Keeps a session to its stage's tests. pytest has parsed the arguments, so it is known which are paths."""

import os
from collections import Counter
from collections.abc import Callable
from functools import cache
from glob import glob
from pathlib import Path

import pytest

from nox_stages_agent.compat import pytest_internals
from nox_stages_agent.protocol.job import StageFilter, StageTests

# Options by which a user runs less than the stage.
_NARROWING = "keyword markexpr deselect ignore ignore_glob lf stepwise inifilename override_ini".split()


def _within(inner: str, outer: str) -> bool:
    """Whether one absolute path or test id is, or lies in, another."""
    inner, outer = os.path.normcase(inner), os.path.normcase(outer)
    return inner == outer or inner.startswith((outer.rstrip(os.sep) + os.sep, outer + "::", outer + "["))


def _absolute(argument: str) -> str:
    path, separator, names = argument.partition("::")
    return os.path.abspath(path) + separator + names


class Selector:
    def __init__(self, config: pytest.Config, parser: pytest.Parser, selection: StageFilter) -> None:
        self._config, self._parser, self._selection = config, parser, selection
        self._own = selection.own
        self._others = [StageTests([*map(_absolute, tests.paths)], tests.marker) for tests in selection.others]
        whole = [path for tests in self._others if tests.marker is None for path in tests.paths]
        self._excluded = [*map(_absolute, selection.never), *whole]
        starts = (os.path.normcase(excluded).rstrip(os.sep) for excluded in self._excluded)
        self._excluded_starts = tuple(start + end for start in starts for end in (os.sep, "::", "["))
        self._excludes_ids = any("::" in excluded for excluded in self._excluded)
        self._roots: list[str] = []
        self._files = {config.rootpath / file for file in selection.files or ()}
        self._folders = {folder for file in self._files for folder in file.parents}
        self.user_paths: list[str] = []
        self.narrowed = False
        self.colour, self.markers = selection.colour, selection.markers
        self.collects_all = selection.files is None

    def skip_other_stages_conftests(self) -> None:
        """pytest imports those of its arguments and `testpaths` before anything can be ignored."""
        early = self._config.known_args_namespace
        paths = early.file_or_dir or self._testpaths()
        kept = [path for path in paths if not self.ignores(_absolute(path))]
        if kept != paths:
            early.file_or_dir = kept or ["."]

    def read_arguments(self) -> None:
        """Only now that the conftests have added their options is it known which arguments are paths."""
        config, parser, selection = self._config, self._parser, self._selection
        configured = parser.parse_known_args(config.getini("addopts")).file_or_dir
        given = Counter(config.option.file_or_dir) - Counter([*selection.own.paths, *configured])
        self.user_paths = list(given.elements())
        theirs, plain = parser.parse_known_args(selection.user_args), parser.parse_known_args([])
        narrowing = [name for name in _NARROWING if getattr(theirs, name, None) != getattr(plain, name, None)]
        self.narrowed = bool(self.user_paths or narrowing)
        self._roots = selection.own.paths or configured or self._testpaths()

    def _testpaths(self) -> list[str]:
        patterns = self._config.getini("testpaths") if self._config.rootpath == Path.cwd() else []
        return [path for pattern in patterns for path in sorted(glob(pattern, recursive=True))] or ["."]

    def choose_arguments(self) -> bool:
        """Set what pytest collects. Returns False if the user named only tests of other stages."""
        if self._config.option.pyargs:
            self._config.args[:] = self.user_paths or self._own.paths or self._config.args
            return True
        if self.user_paths:
            chosen = [path for given in self.user_paths for path in self._our_part_of(given)]
        else:
            chosen = self._own.paths or self._config.args
        # pytest collects what it is given even if it is to be ignored, as with `testpaths`.
        kept = [path for path in dict.fromkeys(chosen) if not self.ignores(_absolute(path))]
        self._config.args[:] = [path for path in kept if not self.is_for_another_launch(_absolute(path))]
        return bool(kept) or not self.user_paths

    def _our_part_of(self, given: str) -> list[str]:
        if not os.path.exists(given.partition("::")[0]):
            return [given]  # for pytest to refuse
        if any(_within(_absolute(given), _absolute(root)) for root in self._roots):
            return [given]
        return [root for root in self._roots if _within(_absolute(root), _absolute(given))]

    def ignores(self, path: str) -> bool:
        """pytest asks about every file that it comes across, so this is `_within` for all of them at once."""
        return (os.path.normcase(path) + os.sep).startswith(self._excluded_starts)

    def is_for_another_launch(self, path: str) -> bool:
        """Whether this launch collects only some files, and a path or test id does not lead to any of them."""
        if self._selection.files is None:
            return False
        file = Path(path.partition("::")[0])
        is_package = file.name == "__init__.py" and file.parent in self._folders  # pytest 7 collects it by that file
        return not (is_package or file in self._files or file in self._folders)

    def keeps(self, item: pytest.Item, original_id: str) -> bool:
        if not (self._others or self._own.marker or self._excludes_ids):
            return True
        names = {"::".join([str(item.path), *test.split("::", 1)[1:]]) for test in (item.nodeid, original_id)}

        def takes(tests: StageTests) -> bool:
            inside = not tests.paths or any(_within(name, path) for name in names for path in tests.paths)
            return inside and is_marked(item, tests.marker)

        if any(_within(name, excluded) for excluded in self._excluded if "::" in excluded for name in names):
            return False
        # Our own marker is on the command line too, but a user's `-m` replaces that one.
        return is_marked(item, self._own.marker) and not any(map(takes, self._others))


@cache
def _compiled(marker: str) -> Callable[..., bool]:
    try:
        return pytest_internals.compile_marker(marker)
    except Exception as error:  # its class differs between versions of pytest
        raise pytest.UsageError(f"a stage's `marker` is not a valid expression: {marker}: {error}") from None


def is_valid_marker(marker: str) -> bool:
    try:
        _compiled(marker)
    except pytest.UsageError:
        return False
    return True


def is_marked(item: pytest.Item, marker: str | None) -> bool:
    def has_mark(name: str, /, **arguments: object) -> bool:
        return any(arguments.items() <= mark.kwargs.items() for mark in item.iter_markers(name))

    return not marker or _compiled(marker)(has_mark)
