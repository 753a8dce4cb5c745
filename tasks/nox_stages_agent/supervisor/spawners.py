"""The two ways to start a child: as a new program, or as a fork of a warm interpreter."""

import subprocess
import sys
from typing import IO, Any, Protocol

from nox_stages_agent import system
from nox_stages_agent.protocol.job import Preload
from nox_stages_agent.supervisor.inbox import Inbox


class Child(Protocol):
    pid: int  # 0 until it is known
    adopter: int  # the process that adopts its orphans, if that is not this one
    stdin: IO[bytes] | None
    stdout: IO[bytes] | None
    stderr: IO[bytes] | None
    is_running: bool

    def wait(self) -> tuple[int, int] | None:
        """Its exit status and peak memory. None if it never started."""

    def release(self) -> None:
        """Call it once the child has been ended."""


class Program:
    adopter = 0

    def __init__(self, argv: list[str], env: dict[str, str], cwd: str, options: dict[str, Any]) -> None:
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        options = {**streams, **system.detached(), **options}
        argv = _with_program_path(argv, env)
        self._process = process = subprocess.Popen(argv, env=env, cwd=cwd, **options)
        self.pid, self.stdin, self.stdout, self.stderr = process.pid, process.stdin, process.stdout, process.stderr
        self.is_running = True

    def wait(self) -> tuple[int, int] | None:
        ending = system.wait(self._process)
        self.is_running = False
        return ending

    def release(self) -> None:
        pass


def spawn(
    argv: list[str],
    env: dict[str, str],
    cwd: str,
    rank: int | None,
    preload: Preload | None,
    inbox: Inbox[Any],
    options: dict[str, Any],
) -> Child:
    if sys.platform == "linux" and preload:
        from nox_stages_agent.protocol.forks import ForkRequest
        from nox_stages_agent.supervisor.fork import Fork

        return Fork(ForkRequest(rank or 0, argv, env, cwd, preload), inbox.post)
    return Program(argv, env, cwd, options)


def _with_program_path(argv: list[str], env: dict[str, str]) -> list[str]:
    """Windows searches our own PATH and folder for a program, rather than the child's."""
    if not system.WINDOWS:
        return argv
    from shutil import which

    return [which(argv[0], path=env.get("PATH")) or argv[0], *argv[1:]]
