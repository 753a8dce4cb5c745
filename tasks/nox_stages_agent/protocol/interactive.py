"""What `nox -s shell` and a debugger's prompt need of the user's terminal."""

from typing import NamedTuple

from nox_stages_agent.protocol.job import Extensions

# Set for pytest if Nox has a terminal. A debugger's prompt then puts these two around the editing of a line, and Nox
# passes on each key between them. They look like a terminal's own codes, so the logs leave them out.
TERMINAL_VARIABLE = "NOX_STAGES_TERMINAL"
EDITING_BEGINS, EDITING_ENDS = b"\x1b[?7713h", b"\x1b[?7713l"


class RunShell(NamedTuple):
    """Run a command for the user, with no limit. It ends with `ToolExited`.

    An `Output` with no data asks for the next `Input`, so that input which nobody reads cannot fill the pipe from Nox.
    """

    argv: list[str]  # empty for a shell
    cwd: str
    env: dict[str, str]
    unset: list[str]
    prepend: dict[str, str]
    extend: Extensions
    name: str  # for the shell's prompt
    window: list[int] | None  # the columns and lines of its terminal; without them it gets pipes
    has_own_stderr: bool  # a pipe, even beside a terminal
