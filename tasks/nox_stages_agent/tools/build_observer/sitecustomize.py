"""Logs the files that a build's Python processes use, and the programs that they start.

A record is three fields, each ended by a NUL: the folder that is being built, the kind of use, and a path.
"""

from __future__ import annotations

import os
import sys

_LOG, _FOLDER = "NOX_STAGES_BUILD_LOG", "NOX_STAGES_BUILD_OF"
_STARTS_A_PROGRAM = ("subprocess.Popen", "os.posix_spawn", "os.exec", "os.spawn", "os.system")


def _uses(event: str, args: tuple) -> list[tuple[str, object]]:  # type: ignore[type-arg]
    if event == "open":
        path, _, flags = args
        if not flags & (os.O_WRONLY | os.O_RDWR):
            return [("read", path)]
        return [("wrote", path)] if flags & (os.O_TRUNC | os.O_EXCL) else [("read", path), ("wrote", path)]
    if event == "exec":
        return [("executed", getattr(args[0], "co_filename", None))]
    if event == "os.rename":
        return [("wrote", args[1])]
    if event == "subprocess.Popen" and args[0] is None:  # on Windows, where the arguments are one string
        return [("started", str(args[1]).partition(" ")[0])]
    if event in _STARTS_A_PROGRAM:
        return [("started", "a shell" if event in ("os.system", "os.spawn") else args[0])]
    return []


def _observe(log: str) -> None:
    # A build backend starts in the folder that it builds, and its children may go anywhere.
    folder = os.environ.setdefault(_FOLDER, os.getcwd())
    installed = tuple(os.path.join(path, "") for path in (sys.prefix, os.path.dirname(os.__file__)))
    if os.path.join(folder, "").startswith(installed):  # as for a project in /usr/local/src
        installed = installed[1:]
    seen: set[tuple[str, str]] = {("read", log), ("wrote", log)}

    def note(kind: str, path: str) -> None:
        if (kind, path) not in seen:
            seen.add((kind, path))
            with open(log, "ab", buffering=0) as file:
                file.write(os.fsencode(f"{folder}\0{kind}\0{path}\0"))

    def hook(event: str, args: tuple) -> None:  # type: ignore[type-arg]
        for kind, name in _uses(event, args):
            if not isinstance(name, (str, bytes, os.PathLike)):  # a descriptor
                continue
            try:
                path = os.path.abspath(os.fsdecode(name))
            except (OSError, ValueError):  # the current folder is gone
                continue
            if kind == "started" or not path.startswith(installed):
                note(kind, path)

    note("began", folder)
    sys.addaudithook(hook)


def _run_the_shadowed_sitecustomize() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != here]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


if __name__ == "sitecustomize":
    if os.access(os.environ.get(_LOG, ""), os.W_OK) and hasattr(sys, "addaudithook"):
        _observe(os.environ[_LOG])
    _run_the_shadowed_sitecustomize()
