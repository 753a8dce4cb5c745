"""The log that each Python process of a launch keeps in `<launch folder>/processes/`: a kind and a text on each line.

Files serve here since they need no connection, outlive a crash, and cross machines and containers.
They can outlive Nox too, so they hold no command-line arguments and no test parameters, which may be secrets.
"""

import os
import sys
from os import fsencode

# The C functions behind `os`. Mocks, pyfakefs and gevent replace those in `os`, and even names imported from it.
native = __import__(os.name)

FOLDER = "processes"
if sys.platform == "win32":
    HOST = "windows"  # its ranks stay on one machine, and a child may lack COMPUTERNAME
else:
    HOST = os.uname().nodename

COMMAND = "command"  # see `describe_command`
COMMAND_KEY = "command-key"  # see `command_key`
TEST = "test"  # see `describe_test`
RANK = "rank"
STARTED = "started"  # the process with this id began to measure
DATA = "data"  # JSON: what it measured since its last save
DONE = "done"  # the process with this id saved everything
GAP = "gap"  # why its coverage may be incomplete
USED = "used"  # JSON: for `--stage-affected`, what it has used since its last save; see `runtime/usage.py`
LOADED = "loaded"  # it ran a file that may hold tests
CHILD = "child"  # it started a Python: the command's key and, if that may never run the hook, a command and a test

_APPEND = os.O_WRONLY | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0)
_open = open  # bound once, since tests replace it
_MARKED_FILE = "measure.json"  # `launch_files.MEASURE_FILE`, which every launch has


def new_entry(launch: str, pid: int) -> str:
    return f"{launch}{os.sep}{FOLDER}{os.sep}{HOST}-{pid}-{os.urandom(4).hex()}"


def entries(launch: str) -> list[str]:
    folder = os.path.join(launch, FOLDER)
    return sorted(os.path.join(folder, name) for name in os.listdir(folder))


def local_entries(launch: str, pids: list[int]) -> dict[int, str]:
    """The entries of these processes of this machine, in their order. After an exec the newest counts."""
    wanted = {f"{HOST}-{pid}": pid for pid in pids}
    ours = [(entry, wanted.get(os.path.basename(entry).rpartition("-")[0])) for entry in entries(launch)]
    by_age = sorted((os.stat(entry).st_mtime_ns, pid, entry) for entry, pid in ours if pid)
    newest = {pid: entry for _, pid, entry in by_age}
    return {pid: newest[pid] for pid in pids if pid in newest}


def append(path: str, *records: tuple[str, object]) -> None:
    data = "".join(f"{kind} {text}".replace("\n", " ") + "\n" for kind, text in records).encode(errors="replace")
    descriptor = native.open(path, _APPEND, 0o644)
    try:
        while data:
            data = data[native.write(descriptor, data) :]
    finally:
        native.close(descriptor)


def mark_incomplete(launch: str) -> None:
    """Say that a process could not write to its log. Setting a file's time needs no room on the disk."""
    try:
        native.utime(f"{launch}{os.sep}{_MARKED_FILE}", (0, 0))
    except OSError:  # the launch is over, or another user's
        return


def is_incomplete(launch: str) -> bool:
    """Whether some log of the launch lacks records, or is missing altogether."""
    return os.stat(os.path.join(launch, _MARKED_FILE)).st_mtime == 0


class Log:
    def __init__(self, entry: str) -> None:
        self._texts: dict[str, list[str]] = {}
        with _open(entry, "rb") as file:
            for line in file:
                if line.endswith(b"\n"):  # or the process was killed while it wrote
                    kind, _, text = line[:-1].decode(errors="replace").partition(" ")
                    self._texts.setdefault(kind, []).append(text)

    def all(self, kind: str) -> list[str]:
        return self._texts.get(kind, [])

    def last(self, kind: str) -> str:
        return (self.all(kind) or [""])[-1]


def fingerprint(text: str) -> str:
    """Long enough to tell a run's commands or tests apart, and too short to give a secret away."""
    return str(int.from_bytes(fsencode(text), "big") % 16_777_213)


def command_key(arguments: list[str]) -> str:
    """The same for a parent and its child, although PATH may have given a script its folder."""
    return fingerprint("\0".join(arg.rpartition(os.sep)[2] if "\n" not in arg else arg for arg in arguments))


def interpreter_options(arguments: list[str]) -> tuple[str, str]:
    """Splits Python's arguments into the letters of its flags, and what it runs: a script, `-m name` or `-c ...`."""
    flags, args = "", iter(arguments)
    for arg in args:
        if arg == "-" or not arg.startswith("-"):
            return flags, "" if arg == "-" else arg.rpartition(os.sep)[2]
        if arg == "--check-hash-based-pycs":
            next(args, "")
        for position, letter in enumerate("" if arg.startswith("--") else arg[1:], 2):
            if letter in "cmWX":
                value = arg[position:] or next(args, "")
                if letter in "cm":
                    return flags, "-c ..." if letter == "c" else f"-m {value}"
                break
            flags += letter
    return flags, ""


def describe_command(program: str, arguments: list[str]) -> str:
    flags, target = interpreter_options(arguments)
    return " ".join(filter(None, [program.rpartition(os.sep)[2], flags and f"-{flags}", target]))


def describe_test() -> str:
    """The running test's fingerprint, by which Nox finds its whole id, and its id without parameters."""
    test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0]
    return test and f"{fingerprint(test)} {test.partition('[')[0]}"
