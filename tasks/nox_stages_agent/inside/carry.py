"""Where the hook is found through variables, puts them back for a child that a test starts without them."""

import os
import subprocess
from collections.abc import Mapping
from functools import wraps
from typing import Any


def _with_hook(given: Mapping[Any, Any], variables: dict[str, str]) -> dict[str, str]:
    env = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
    hook, paths = variables["PYTHONPATH"], env.get("PYTHONPATH", "")
    if hook not in paths.split(os.pathsep):
        paths = os.pathsep.join(filter(None, [hook, paths]))
    return {**variables, **env, "PYTHONPATH": paths}


def _mend_popen(variables: dict[str, str]) -> None:
    start = subprocess.Popen.__init__

    @wraps(start)
    def start_with_hook(self: Any, *args: Any, **kwargs: Any) -> None:
        if kwargs.get("env") is not None:
            kwargs["env"] = _with_hook(kwargs["env"], variables)
        start(self, *args, **kwargs)

    subprocess.Popen.__init__ = start_with_hook  # type: ignore[method-assign]


def _mend_start(name: str, variables: dict[str, str]) -> None:
    start = getattr(os, name)

    @wraps(start)
    def start_with_hook(path: Any, argv: Any, env: Any, **kwargs: Any) -> Any:
        return start(path, argv, env if env is None else _with_hook(env, variables), **kwargs)

    setattr(os, name, start_with_hook)
    if start in os.supports_fd:
        os.supports_fd.add(start_with_hook)


def _mend_inherited(variables: dict[str, str]) -> None:
    """`os.environ` shows what the test put there, while the variables that children inherit keep the hook."""
    put, unset = os.putenv, os.unsetenv

    @wraps(put)
    def putenv(name: Any, value: Any, /) -> None:
        if os.fsdecode(name) == "PYTHONPATH":
            value = _with_hook({name: value}, variables)["PYTHONPATH"]
        put(name, value)

    @wraps(unset)
    def unsetenv(name: Any, /) -> None:
        if kept := variables.get(os.fsdecode(name)):
            put(name, kept)
        else:
            unset(name)

    os.putenv, os.unsetenv = putenv, unsetenv


def into_children(variables: dict[str, str]) -> None:
    _mend_popen(variables)
    _mend_inherited(variables)
    for name in ("execve", "posix_spawn", "posix_spawnp"):
        if hasattr(os, name):
            _mend_start(name, variables)
