"""Has every Python of an environment import a wheel's packages from the wheel, whatever puts the checkout on sys.path.

An environment in `wheel` mode imports a copy from a .pth file. It is a path hook, since pytest's own finder goes ahead
of any other on `sys.meta_path`. Tests that lie inside a package still come from the checkout, where pytest finds them.
"""

from __future__ import annotations

import os
import sys
from importlib import machinery

_LOADERS = (
    (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
    (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
    (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
)
_copies: dict[str, str] = {}  # the installed path of each top-level package or module in the checkout, without `.py`


def _is_test(name: str) -> bool:
    return name in ("test", "tests", "conftest") or name.startswith("test_") or name.endswith(("_test", "_tests"))


def _is_imported_by_the_wheel() -> bool:
    """Whether the import in progress is a statement in the installed code, as opposed to a name that it was given."""
    from opcode import opmap

    frame = sys._getframe(2)
    while frame.f_back and (frame.f_code.co_filename.startswith("<frozen") or frame.f_code.co_name == "find_spec"):
        frame = frame.f_back
    code = frame.f_code
    path = os.path.realpath(code.co_filename).removesuffix(".py") + os.sep
    is_installed = any(path.startswith(copy + os.sep) for copy in _copies.values())
    return is_installed and code.co_code[frame.f_lasti] == opmap["IMPORT_NAME"]


class _BesidePackages(machinery.FileFinder):
    """For a folder of the checkout that holds top-level packages."""

    def find_spec(self, fullname: str, target: object = None) -> machinery.ModuleSpec | None:
        spec = super().find_spec(fullname)
        if spec is None or "." in fullname:
            return spec
        is_shipped = os.path.join(os.path.realpath(self.path), fullname) in _copies
        return None if is_shipped or _is_imported_by_the_wheel() else spec


class _InsidePackage(machinery.FileFinder):
    """For a package's folder, in the wheel or in the checkout."""

    def __init__(self, original: str, copy: str) -> None:
        super().__init__(copy, *_LOADERS)
        self._in_checkout = machinery.FileFinder(original, *_LOADERS)

    def find_spec(self, fullname: str, target: object = None) -> machinery.ModuleSpec | None:
        shipped = super().find_spec(fullname)
        name = fullname.rpartition(".")[2]
        if not (_is_test(name) and _holds_tests(os.path.join(self._in_checkout.path, name))):
            return shipped
        if shipped is None and _is_imported_by_the_wheel():
            return None
        return self._in_checkout.find_spec(fullname) or shipped


def _holds_tests(path: str) -> bool:
    """False for a package of helpers that only has such a name, as `django.test` does."""
    for _, _, names in os.walk(path):
        if any(_is_test(name.removesuffix(".py")) for name in names):
            return True
    return not os.path.isdir(path)


def _finder_for(path: str) -> machinery.FileFinder:
    folder = os.path.realpath(path)
    for original, copy in _copies.items():
        for top in (copy, original):
            if (folder + os.sep).startswith(top + os.sep) and os.path.isdir(folder):
                rest = folder[len(top) :]
                if top == original and any(map(_is_test, rest.split(os.sep))):
                    raise ImportError(path)
                return _InsidePackage(original + rest, copy + rest)
    if any(os.path.dirname(original) == folder for original in _copies):
        return _BesidePackages(path, *_LOADERS)
    raise ImportError(path)


def install(originals: list[str]) -> None:
    site = os.path.dirname(os.path.realpath(__file__))
    for path in originals:
        parent, name = os.path.split(path)
        _copies[os.path.join(os.path.realpath(parent), name)] = os.path.join(site, name)
    sys.path_hooks.insert(0, _finder_for)
    sys.path_importer_cache.clear()
