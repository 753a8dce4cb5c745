"""For `--stage-affected` and `--stage-quick`: logs the code that this process runs, its files, and its children.

Its life is cut into segments. In pytest each belongs to a test, to a fixture that tests share, or to none.
Any other process has only segments with no owner.
"""

from __future__ import annotations

import os
import sys
from _thread import get_ident
from os.path import basename, isabs, join, normpath  # bound once, since tests replace them
from stat import S_ISDIR

from nox_stages_agent.compat import callers_by_name
from nox_stages_agent.protocol import registry
from nox_stages_agent.runtime import children, events
from nox_stages_agent.runtime.wrappers import wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Iterator, Mapping
    from types import CodeType
    from typing import Any

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_AGENT = os.path.dirname(os.path.dirname(__file__)) + os.sep
_SYSTEM = tuple(f"{folder}/" for folder in "/proc /sys /dev /etc /run /usr /lib /lib64 /System".split())
_SITES = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")
_COVERAGE = f"{os.sep}coverage{os.sep}"
_TRACE_KEEPERS = (_AGENT, _COVERAGE, *(f"{_STANDARD_LIBRARY}{name}.py" for name in ("threading", "doctest", "bdb")))
_stat = registry.native.stat  # as it is before `follow_lookups`
_ACCESS_MODE = os.O_RDONLY | os.O_WRONLY | os.O_RDWR


def _folder(path: str) -> str:
    return join(path, "")


def _has_part(path: str, parts: tuple[str, ...]) -> bool:
    return any(part in path for part in parts)


def _is_folder(path: str) -> bool:
    try:
        return S_ISDIR(_stat(path).st_mode)
    except OSError:
        return False


def _stack() -> Iterator[CodeType]:
    """The callers, innermost first, without our own."""
    frame: Any = sys._getframe()
    while frame:
        if not (code := frame.f_code).co_filename.startswith(_AGENT):
            yield code
        frame = frame.f_back


class Usage:
    def __init__(self, roots: list[str]) -> None:
        """The first of `roots` is the project's folder. The others are its installed copies."""
        real = [os.path.realpath(root) for root in roots]
        self._project, self._copies = (_folder(roots[0]), _folder(real[0])), tuple(map(_folder, roots[1:] + real[1:]))
        installed = {sys.prefix, sys.base_prefix, _AGENT}
        installed |= {os.path.realpath(path) for path in installed}
        self._installed = tuple(_folder(path) for path in installed if not self._project[1].startswith(_folder(path)))
        self._system = (*_SYSTEM, *map(_folder, filter(None, [os.environ.get("SYSTEMROOT")])))
        self._closed: list[dict[str, Any]] = []
        self._segment: dict[str, Any] = {"owner": ""}
        self._reading_code: set[int] = set()  # the threads that are in `_on_attribute`
        self.is_pytest = False
        self.unmeasured: set[str] = set()  # files that are traced only for this
        self.flush: Callable[[], None] = lambda: None  # makes the meter call `add_executed`

    def is_project_code(self, path: str) -> bool:
        if _folder(path).startswith(self._copies):
            return True
        return path.startswith(self._project) and not path.startswith(self._installed)

    def _of_interest(self, given: Any) -> str | None:
        """None for a descriptor, for bytecode, and for what belongs to the system or to an installed package."""
        if not isinstance(given, (str, bytes, os.PathLike)):
            return None
        path = os.fsdecode(given)
        path = normpath(path if isabs(path) else join(registry.native.getcwd(), path))
        folder = _folder(path)
        if "__pycache__" in path:
            return None
        if self.is_project_code(folder):
            return path
        return None if folder.startswith(self._installed + self._system) or _has_part(folder, _SITES) else path

    def _callers(self) -> list[CodeType]:
        """Those in the standard library, and then the first one outside it."""
        callers = []
        for code in _stack():
            callers.append(code)
            if not code.co_filename.startswith((_STANDARD_LIBRARY, "<frozen")) or _has_part(code.co_filename, _SITES):
                break
        return callers

    def _is_called_by(self, callers: list[CodeType], tool: str) -> bool:
        return bool(callers) and tool in callers[-1].co_filename and not self.is_project_code(callers[-1].co_filename)

    def note(self, kind: str, value: object) -> None:
        self._segment.setdefault(kind, {})[value] = None

    def handlers(self) -> dict[str, Callable[..., None]]:
        """For audit events."""
        return {
            "open": self._on_open,
            "os.rename": lambda _, target, *__: self._on_open(target, None, os.O_WRONLY),
            "look up": self._on_lookup,
            "os.mkdir": self._on_mkdir,
            "os.listdir": self._on_listing,
            "os.scandir": self._on_listing,
            "sqlite3.connect": self._on_database,
            "os.symlink": lambda source, link, *_: self._on_link(join(os.path.dirname(link), source), link),
            "os.link": self._on_link,
            "import": lambda _, filename, *__: self.note_loaded(filename),  # only an extension module has one
            "ctypes.dlopen": self._on_library,
            "object.__getattr__": self._on_attribute,
            "os.system": lambda _: self.note("blind", "starts a shell"),
            "sys.settrace": self._on_settrace,
        }

    def follow_lookups(self) -> None:
        """Asking whether a file exists, or how large it is, raises no audit event."""
        for name in ("stat", "lstat", "access"):
            wrap(os, name, self._look_up)

    def _look_up(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if args and kwargs.get("dir_fd") is None:
            events.dispatch("look up", args[:1])
        return original(*args, **kwargs)

    def _on_lookup(self, given: Any) -> None:
        """A Python file that comes or goes is noticed anyway, and `inspect` looks up every module's."""
        if (path := self._of_interest(given)) and not path.endswith(".py") and not self._is_search(self._callers()):
            self.note("sought", path)

    def _is_search(self, callers: list[CodeType]) -> bool:
        """For modules, tests or source to measure."""
        by_tool = self._is_called_by(callers, callers_by_name.PYTEST) or self._is_called_by(callers, _COVERAGE)
        return by_tool or any(_has_part(code.co_filename, callers_by_name.SEARCHERS) for code in callers)

    def _on_open(self, given: Any, _: object, flags: int) -> None:
        if (path := self._of_interest(given)) is None:
            return
        if flags & _ACCESS_MODE != os.O_RDONLY:
            if _is_folder(path):  # in which a file without a name is made
                return
            self.note("written", path)
        if flags & _ACCESS_MODE == os.O_WRONLY:
            return
        callers = self._callers()
        if path.endswith(".py"):  # what the code then does is traced
            is_import = any(code.co_name in callers_by_name.IMPORTERS for code in callers[:2])
            is_housekeeping = is_import or self._is_called_by(callers, _COVERAGE)
        else:
            is_housekeeping = self._is_pytests_own(path, callers)
        if not is_housekeeping:
            self.note("read", path)

    def _is_pytests_own(self, path: str, callers: list[CodeType]) -> bool:
        """pytest numbers its temporary folders, and removes those of earlier runs."""
        is_temporary = callers_by_name.PYTEST_TEMPORARY in path and not self.is_project_code(_folder(path))
        return is_temporary and self._is_called_by(callers, callers_by_name.PYTEST)

    def _on_database(self, name: Any) -> None:
        path = os.fsdecode(name)
        if path not in ("", ":memory:") and "mode=memory" not in path and not path.startswith("file::memory:"):
            self._on_open(path[5:].partition("?")[0] if path.startswith("file:") else path, None, os.O_RDWR)

    def _on_link(self, source: Any, link: Any, *_: object) -> None:
        """What is read through a link in a temporary folder would go by a name that does not last."""
        if (path := self._of_interest(source)) is None or not self.is_project_code(_folder(path)):
            return
        if _is_folder(path):
            self.note("blind", "makes a link to a folder of the project's")
        else:
            self.note("read", path)

    def _on_mkdir(self, given: Any, *_: object) -> None:
        if (path := self._of_interest(given)) and not _is_folder(path):
            self.note("made", path)

    def _on_listing(self, given: Any) -> None:
        if (path := self._of_interest("." if given is None else given)) is None:
            return
        callers = self._callers()
        if not self._is_pytests_own(path, callers):
            self.note("searched" if self._is_search(callers) else "listed", path)

    def _on_library(self, name: Any, *_: object) -> None:
        callers = self._callers()
        if callers and self.is_project_code(callers[-1].co_filename):
            self.note("blind", "calls compiled code")
        if name and os.sep in os.fsdecode(name):
            self.note_loaded(name)

    def _on_attribute(self, owner: Any, name: str) -> None:
        """A compiler such as numba runs a function without executing its lines, but has to read its code object."""
        if name != "__code__" or get_ident() in self._reading_code:
            return
        self._reading_code.add(get_ident())
        try:
            code = owner.__code__
        finally:
            self._reading_code.discard(get_ident())
        if self.is_project_code(code.co_filename):
            self.note("inspected", (code.co_filename, code.co_firstlineno))

    def _on_settrace(self) -> None:
        code = sys._getframe(2).f_code
        if "settrace" in code.co_names and not _has_part(code.co_filename, _TRACE_KEEPERS):
            self.note("blind", "sets a trace function of its own")

    def note_loaded(self, filename: Any) -> None:
        if filename and not os.fsdecode(filename).startswith("<") and (path := self._of_interest(filename)):
            self.note("loaded", path)

    def note_child(self, program: Any, argv: Any, env: Any) -> None:
        found = children.located(os.fsdecode(program), env)
        is_between_tests = self.is_pytest and not self._segment["owner"]
        if found is None or (is_between_tests and not any(self.is_project_code(code.co_filename) for code in _stack())):
            return  # such as the git by which a plugin labels its report
        args = [os.fsdecode(arg) for arg in argv]
        self.note("children", (registry.command_key(args[1:] if children.is_python(found) else args), basename(found)))

    def add_executed(self, executed: Mapping[str, Collection[Any]]) -> None:
        for name, found in executed.items():
            self._segment.setdefault("executed", {}).setdefault(name, set()).update(found)

    def switch(self, owner: str) -> str:
        """Begin a segment of this owner. Returns the last one's."""
        self.flush()
        ended, self._segment = self._segment, {"owner": owner}
        self._closed.append(ended)
        return str(ended["owner"])

    def after_fork(self) -> None:
        """All that this process does from now on is a child's work, also if it goes on as pytest."""
        self._closed, self._segment, self.is_pytest = [], {"owner": ""}, False

    def take(self) -> dict[str, Any]:
        """What is new since the last call, for `json`."""
        self.switch(self._segment["owner"])
        closed, self._closed = self._closed, []
        for segment in closed:
            for kind, found in segment.items():
                if kind == "executed":
                    segment[kind] = {name: list(numbers) for name, numbers in found.items()}
                elif kind != "owner":
                    segment[kind] = list(found)
        return {"segments": closed}
