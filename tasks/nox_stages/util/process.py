"""Runs a short-lived program on this machine. Longer work runs under a supervisor, with the same result type."""

import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec


class ProcessError(Exception):
    """The program could not be started, or timed out."""


class ProcessResult(msgspec.Struct, frozen=True):
    argv: Sequence[str]
    status: int | None  # None if a supervisor stopped it at its timeout
    how: str  # how it ended, such as "exited with code 1"
    raw_stdout: bytes
    raw_stderr: bytes
    raw_output: bytes  # both streams

    @property
    def ok(self) -> bool:
        return self.status == 0

    @property
    def stdout(self) -> str:
        return self.raw_stdout.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.raw_stderr.decode(errors="replace")

    @property
    def output(self) -> str:
        """Both streams, for messages."""
        return self.raw_output.decode(errors="replace").strip()


def run(
    argv: Sequence[str],
    *,
    seconds: float = 60,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    stdin: bytes = b"",
) -> ProcessResult:
    from nox_stages_agent.system import describe_exit

    # Files, since a child that the program leaves behind would keep a pipe open.
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        try:
            process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=stdout, stderr=stderr, env=env, cwd=cwd)
        except OSError as error:
            raise ProcessError(f"cannot be started ({error.strerror})") from None
        try:
            process.communicate(stdin, seconds)
        except subprocess.TimeoutExpired:
            raise ProcessError(f"gave no answer in {seconds:g} s") from None
        finally:
            process.kill()
            with suppress(subprocess.TimeoutExpired):  # one that is stuck in a driver outlives even SIGKILL
                process.wait(2)
        stdout.seek(0)
        stderr.seek(0)
        out, errors = stdout.read(), stderr.read()
    return ProcessResult(argv, process.returncode, describe_exit(process.returncode), out, errors, out + errors)


def version_of(program: str) -> str:
    """The line of `--version` that gives the program's version, for display."""
    try:
        result = run([program, "--version"])
    except ProcessError:
        return "present"
    lines = [line.strip() for line in (result.stdout or result.stderr).splitlines() if any(map(str.isdigit, line))]
    # nvcc prints a copyright year before its release.
    return next((line for line in lines if "release" in line), lines[0] if lines else "present")
