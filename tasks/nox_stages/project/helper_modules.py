"""Tells a helper that is only named like a test, such as `basic_test.py`, from a file that may contain tests.

A wrong "no" would leave a stage out of bare `nox`, so every doubt counts as "yes".
"""

import ast
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from nox_stages.project import syntax
from nox_stages.project.pytest_config import PytestConfig
from nox_stages.util import files

_TEST_CLASS = re.compile(r"test|case$|suite|mixin", re.I)
_WITHOUT_TESTS = ("object", "TestCase", "IsolatedAsyncioTestCase", "ABC")
_MAKES_NAMES = ("globals", "locals", "vars", "setattr", "exec", "load_tests", "__test__", "runTest")


def _is_named(name: str, patterns: list[str]) -> bool:
    """As pytest reads `python_functions` and `python_classes`: prefixes or globs."""
    return any(name.startswith(pattern) or fnmatchcase(name, pattern) for pattern in patterns)


def _signs_of_tests(module: ast.Module, config: PytestConfig) -> Iterator[bool]:
    functions = ["test", *config.python_functions]  # unittest keeps its own prefix
    from_standard_library = {
        alias.name
        for node in ast.walk(module)
        if isinstance(node, ast.ImportFrom) and node.module in ("unittest", "abc")
        for alias in node.names
    }

    def may_be_test(name: str) -> bool:
        is_class = _is_named(name, config.python_classes) or (name[:1].isupper() and bool(_TEST_CLASS.search(name)))
        return is_class or _is_named(name, functions)

    def has_no_tests(base: str) -> bool:
        package, _, name = base.rpartition(".")
        is_standard = package in ("unittest", "abc") or name in from_standard_library or base == "object"
        return is_standard and name in _WITHOUT_TESTS

    for node in ast.walk(module):
        match node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
                yield name in _MAKES_NAMES or _is_named(name, functions)
            case ast.Name(name, ast.Store()) | ast.Attribute(_, name, ast.Store()):
                yield name in _MAKES_NAMES or may_be_test(name)
            case ast.Name(name):
                yield name in _MAKES_NAMES
            case ast.ImportFrom(package, names) if package not in ("unittest", "abc"):
                yield any(alias.name == "*" or may_be_test(alias.asname or alias.name) for alias in names)
            case ast.ClassDef(name, bases, keywords, _, decorators):
                texts = [ast.unparse(base) for base in bases]
                may_be_given_tests = bool(keywords or decorators) or not all(map(has_no_tests, texts))
                yield may_be_given_tests and (may_be_test(name) or any(map(_TEST_CLASS.search, texts)))


def is_helper(path: Path, config: PytestConfig) -> bool:
    """For a file that `python_files` matches."""
    if not path.is_file() or path.stat().st_size > files.MEGABYTE:
        return False
    try:
        source = path.read_bytes()
        module = None if b"def test" in source else syntax.parse(source)
        return module is not None and not any(_signs_of_tests(module, config))
    except (OSError, RecursionError):  # pytest will report it
        return False
