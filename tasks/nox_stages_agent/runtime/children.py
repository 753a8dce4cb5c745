"""Notes each Python that this process starts, so that Nox can name one that never ran the hook."""

from __future__ import annotations

import os
import sys
from os.path import abspath, basename, dirname, join, normcase  # bound once, since tests replace them
from stat import S_ISREG

from nox_stages_agent.protocol import registry

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_CHANGE_USER_OR_VARIABLES = ("sudo", "su", "doas", "runuser", "setpriv", "gosu", "env")
_OUR_FOLDER = normcase(dirname(sys.executable or ""))


def is_python(arg: str) -> bool:
    return normcase(basename(arg)).removesuffix(".exe").rstrip("0123456789.t") == "python"


def is_file(path: Any) -> bool:
    try:
        return S_ISREG(registry.native.stat(path).st_mode)
    except OSError:
        return False


def located(program: str, env: Any) -> str | None:
    if sys.platform == "win32":
        # Windows looks beside the real Python, which is outside a venv, and never in the child's PATH.
        nearby = [sys.base_prefix, "", *os.environ.get("PATH", "").split(os.pathsep)]
        name = program if program.lower().endswith(".exe") else f"{program}.exe"
        return next(filter(is_file, (join(folder, name) for folder in ([""] if dirname(name) else nearby))), None)
    search = (os.environ if env is None else env).get("PATH", os.defpath)
    folders = [""] if dirname(program) else os.fsdecode(search).split(os.pathsep)
    return next(filter(is_file, (join(folder, program) for folder in folders)), None)


def split_on_windows(args: Any) -> list[Any]:
    """Popen's `args` as a list. It may be a whole command line, of which escaped quotes are not worth reading."""
    if not isinstance(args, (str, bytes, os.PathLike)):
        return list(args)
    if not isinstance(args, str):
        return [args]
    words, is_quoted = [""], False
    for character in args:
        if character == '"':
            is_quoted = not is_quoted
        elif character == " " and not is_quoted:
            words.append("")
        else:
            words[-1] += character
    return list(filter(None, words))


def note(program: Any, argv: Any, env: Any, may_change_user: bool) -> str | None:
    """The text of a `registry.CHILD` record, if the command runs Python."""
    args = [os.fsdecode(arg) for arg in argv]
    found = located(os.fsdecode(program), env)
    if found is None:
        return None
    is_ours = normcase(dirname(abspath(found))) == _OUR_FOLDER
    if is_python(found):
        python, arguments = found, args[1:]
    elif basename(found) in _CHANGE_USER_OR_VARIABLES:
        if not any(map(is_python, args)):
            args = " ".join(args).split()  # as in `su -c "python x.py"`
        at = next((position for position, arg in enumerate(args) if is_python(arg)), None)
        if at is None:
            return None
        python, arguments, is_ours = args[at], args[at + 1 :], False
    elif may_change_user and (found.endswith(".py") or (is_ours and _has_python_shebang(found))):
        python, arguments = "python", args
    else:
        return None
    flags, target = registry.interpreter_options(arguments)
    key = registry.command_key(arguments)
    only_prints = not target and bool({"-V", "-VV", "--version", "-h", "--help"} & set(arguments))
    # Only a doubtful child is named: any other that has no log was ended before it could run a line.
    if only_prints or (is_ours and not may_change_user and not set("SIE") & set(flags)):
        return key
    return f"{key}\t{registry.describe_command(python, arguments)}\t{registry.describe_test()}"


def _has_python_shebang(path: str) -> bool:
    with open(path, "rb") as file:
        start = file.read(512)
    return start.startswith(b"#!") and b"python" in start
