"""The project's coverage settings, as far as Nox's side needs them. Their plugins are not loaded."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nox_stages.coverage_data import compat
from nox_stages.util.errors import StageError

CONFIG_FILES = (".coveragerc", ".coveragerc.toml", "setup.cfg", "tox.ini", "pyproject.toml")
# Those that decide what the JSON, XML and HTML reports say, and the threshold.
REPORT_OPTIONS = """
    report:contexts report:exclude_lines report:fail_under report:ignore_errors report:include report:omit
    report:partial_branches report:partial_branches_always report:precision report:skip_covered report:skip_empty
    html:extra_css html:show_contexts html:skip_covered html:skip_empty html:title json:pretty_print json:show_contexts
    xml:package_depth run:source run:source_dirs
""".split()


@contextmanager
def as_in_a_stage(variables: Mapping[str, str]) -> Iterator[None]:
    """Sets a stage's variables, which the settings may refer to, and hides the shell's COVERAGE_* as a stage does."""
    before = dict(os.environ)
    for name in before:
        if name.startswith("COVERAGE_"):
            del os.environ[name]
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)


@contextmanager
def _config_errors() -> Iterator[None]:
    from coverage.exceptions import ConfigError, CoverageException  # unrelated classes in older releases

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except (ConfigError, CoverageException, ValueError) as error:
        raise StageError(f"the project's coverage settings cannot be read: {error}") from None


class CoverageConfig:
    def __init__(self, config_file: str | None, variables: Mapping[str, str], folder: str = ".") -> None:
        """Both paths are from the project's folder. Relative paths in the settings start from `folder`."""
        import coverage

        self.folder = folder
        self.changed_by_plugins: dict[str, Any] = {}
        self._files = [config_file] if config_file else CONFIG_FILES
        compat.reset_relative_directory()
        with _config_errors(), as_in_a_stage(variables):
            self._coverage = coverage.Coverage(data_file=None, config_file=config_file or True)

    def repeat_changes(self, changes: Mapping[str, tuple[Any, Any]]) -> None:
        """Change options as the plugins did in a run, from one value to another. Later edits of the settings hold."""
        for name in changes.keys() & REPORT_OPTIONS:
            (before, after), now = changes[name], self[name]
            if isinstance(after, list):
                kept = [entry for entry in now or () if entry in after or entry not in (before or ())]
                self.changed_by_plugins[name] = kept + [entry for entry in after if entry not in (before or ())]
            else:
                self.changed_by_plugins[name] = after if now == before else now
            self._coverage.set_option(name, self.changed_by_plugins[name])

    def report_inputs(self) -> list[object]:
        """All that a report takes from the settings. The files count too, for options of later releases."""
        paths = [Path(name) for name in (*self._files, self["html:extra_css"]) if name]
        contents = [path.read_bytes() for path in paths if path.is_file()]
        return [self.folder, [self[name] for name in REPORT_OPTIONS], contents]

    def patterns(self, name: str) -> list[str]:
        """A list of patterns such as `run:omit`, from the project's folder."""
        return self._from_root(self[name] or ())

    def _from_root(self, patterns: Iterable[str]) -> list[str]:
        as_written = self.folder == "."
        return [
            pattern
            if as_written or pattern.startswith(("*", "?"))
            else os.path.abspath(os.path.join(self.folder, pattern))
            for pattern in patterns
        ]

    def __getitem__(self, name: str) -> Any:
        return self._coverage.get_option(name)

    def aliases(self) -> Callable[[str], str]:
        """Applies the settings' `[paths]`."""
        with _config_errors():
            return compat.path_mapper({name: self._from_root(paths) for name, paths in self["paths"].items()})

    def report_filter(self) -> Callable[[str], bool]:
        """Whether `omit` and `include` under [report] leave an absolute path in."""
        omits, includes = self.matcher("report:omit"), self.matcher("report:include")
        return lambda path: not omits(path) and (includes(path) or not self["report:include"])

    def matcher(self, name: str) -> Callable[[str], bool]:
        """Whether an absolute path matches a list of patterns, such as `run:omit`."""
        with _config_errors():
            return compat.glob_matcher(self.patterns(name)) if self[name] else lambda _: False
