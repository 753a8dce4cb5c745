"""Where the hook is found through variables, puts them back for a child that a test starts without them."""

from __future__ import annotations

import os

from nox_stages_agent.compat import stdlib
from nox_stages_agent.runtime.wrappers import wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class Carrier:
    def __init__(self, variables: dict[str, str]) -> None:
        self._variables = variables
        self._putenv = os.putenv
        # `os.environ` shows what the test put there, while the variables that children inherit keep the hook.
        wrap(os, "putenv", self._put)
        wrap(os, "unsetenv", self._unset)
        for name in ("execve", "posix_spawn", "posix_spawnp"):
            wrap(os, name, self._with_env_at(2))

    def before_popen(self) -> None:
        """Wraps the private call that starts the child, so `subprocess` is not imported before the project does."""
        module, name, position = stdlib.process_starter()
        wrap(module, name, self._with_env_at(position))

    def _with_hook(self, paths: str) -> str:
        hook = self._variables.get("PYTHONPATH")
        return paths if not hook or hook in paths.split(os.pathsep) else os.pathsep.join(filter(None, [hook, paths]))

    def _completed(self, given: Any) -> Any:
        """`given` is a mapping, or a list of b"NAME=value"."""
        is_list = isinstance(given, list)
        try:
            pairs = [pair.split(b"=", 1) for pair in given] if is_list else given.items()
            env = {os.fsdecode(name): os.fsdecode(value) for name, value in pairs}
        except (AttributeError, TypeError, ValueError):  # the original function has its own way to refuse it
            return given
        env = {**self._variables, **env}
        if "PYTHONPATH" in env:
            env["PYTHONPATH"] = self._with_hook(env["PYTHONPATH"])
        return [os.fsencode(f"{name}={value}") for name, value in env.items()] if is_list else env

    def _with_env_at(self, position: int) -> Callable[..., Any]:
        def start(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            if kwargs.get("env") is not None:
                kwargs["env"] = self._completed(kwargs["env"])
            elif len(args) > position and args[position] is not None:
                args = (*args[:position], self._completed(args[position]), *args[position + 1 :])
            return original(*args, **kwargs)

        return start

    def _put(self, putenv: Callable[..., None], name: Any, value: Any, /) -> None:
        putenv(name, self._with_hook(os.fsdecode(value)) if os.fsdecode(name) == "PYTHONPATH" else value)

    def _unset(self, unsetenv: Callable[..., None], name: Any, /) -> None:
        if kept := self._variables.get(os.fsdecode(name)):
            self._putenv(name, kept)
        else:
            unsetenv(name)
