"""The only module on Nox's side that uses what coverage.py does not document. It imports coverage.py when called."""

from collections.abc import Callable, Iterable, Mapping


def reset_relative_directory() -> None:
    """Makes relative patterns start from the current folder, as a running `Coverage` would."""
    from coverage.files import set_relative_directory

    set_relative_directory()


def path_mapper(paths: Mapping[str, list[str]]) -> Callable[[str], str]:
    """A function that applies the `[paths]` setting to a file's name."""
    from coverage.files import PathAliases

    aliases = PathAliases()
    for result, *patterns in filter(None, paths.values()):
        for pattern in patterns:
            aliases.add(pattern, result)
    return aliases.map


def glob_matcher(patterns: Iterable[str]) -> Callable[[str], bool]:
    """A function that tells whether an absolute path matches patterns such as those of `omit`."""
    from coverage.files import GlobMatcher, prep_patterns

    return GlobMatcher(prep_patterns(patterns)).match


def python_files(folder: str, *, namespaces: bool) -> Iterable[str]:
    """The files below a `source` folder that coverage.py reports even if they never ran."""
    from coverage.files import find_python_files

    return find_python_files(folder, namespaces)


def is_under_threshold(total: float, threshold: float, precision: int) -> bool:
    """Whether `coverage report --fail-under` would fail, with its rounding."""
    from coverage.results import should_fail_under

    return should_fail_under(total, threshold, precision)
