"""The project's coverage settings, as far as Nox's side needs them. Their plugins are not loaded."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from nox_stages.errors import StageError


@contextmanager
def without_the_shell() -> Iterator[None]:
    """Stages never see the shell's COVERAGE_* variables, so they must not steer the reading of their data."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("COVERAGE_")}
    try:
        yield
    finally:
        os.environ.update(hidden)


@contextmanager
def _reading() -> Iterator[None]:
    from coverage.exceptions import ConfigError, CoverageException  # unrelated classes in older releases

    try:
        with warnings.catch_warnings(), without_the_shell():
            warnings.simplefilter("ignore")
            yield
    except (ConfigError, CoverageException, ValueError) as error:
        raise StageError(f"the project's coverage settings cannot be read: {error}") from None


class CoverageConfig:
    def __init__(self, config_file: str | None) -> None:
        import coverage
        from coverage.files import set_relative_directory

        set_relative_directory()
        with _reading():
            self._coverage = coverage.Coverage(data_file=None, config_file=config_file or True)

    def __getitem__(self, name: str) -> Any:
        return self._coverage.get_option(name)

    def aliases(self) -> Callable[[str], str]:
        """Applies the settings' `[paths]`."""
        from coverage.files import PathAliases

        aliases = PathAliases()
        with _reading():
            for result, *patterns in filter(None, self["paths"].values()):
                for pattern in patterns:
                    aliases.add(pattern, result)
        return aliases.map

    def matcher(self, name: str) -> Callable[[str], bool]:
        """Whether an absolute path matches a list of patterns, such as `run:omit`."""
        from coverage.files import GlobMatcher, prep_patterns

        with _reading():
            return GlobMatcher(prep_patterns(self[name])).match if self[name] else lambda _: False
