"""The project's coverage settings, as far as Nox's side needs them. Their plugins are not loaded."""

import warnings
from collections.abc import Callable
from typing import Any

from nox_stages.errors import StageError


class CoverageConfig:
    def __init__(self, config_file: str | None) -> None:
        import coverage
        from coverage.files import set_relative_directory

        set_relative_directory()
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self._coverage = coverage.Coverage(data_file=None, config_file=config_file or True)
        except coverage.CoverageException as error:
            raise StageError(f"the project's coverage settings cannot be read: {error}") from None

    def __getitem__(self, name: str) -> Any:
        return self._coverage.get_option(name)

    def aliases(self) -> Callable[[str], str]:
        """Applies the settings' `[paths]`."""
        from coverage.files import PathAliases

        aliases = PathAliases()
        for result, *patterns in filter(None, self["paths"].values()):
            for pattern in patterns:
                aliases.add(pattern, result)
        return aliases.map

    def omits(self) -> Callable[[str], bool]:
        from coverage.files import GlobMatcher, prep_patterns

        return GlobMatcher(prep_patterns(self["run:omit"])).match if self["run:omit"] else lambda _: False
