"""Runs at the start of every Python of a tested environment, and brings in the agent during a stage.

Environments that nox-stages builds import a copy from a .pth file. It must load on any Python 3.
"""

import os
import sys

_VARIABLE = "NOX_STAGES_JOB"


def _job_of_an_ancestor() -> str:
    """Tests often give a child variables of their own, and it is still part of the stage."""
    pid = os.getppid()
    prefix = os.fsencode(_VARIABLE + "=")
    try:
        while pid > 1:
            with open(f"/proc/{pid}/environ", "rb") as file:
                for pair in file.read().split(b"\0"):
                    if pair.startswith(prefix):
                        return os.fsdecode(pair[len(prefix) :])
            with open(f"/proc/{pid}/stat", "rb") as file:
                pid = int(file.read().rpartition(b")")[2].split()[1])
    except (OSError, IndexError):
        pass
    return ""


def _keep_bytecode(folders: "tuple[str, ...]") -> None:
    """Packages are compiled when first imported. PYTHONDONTWRITEBYTECODE must not make every process do that again."""
    loader = type(globals()["__loader__"])  # `SourceFileLoader`, without an import of `importlib`
    original = loader.get_code

    def get_code(self: object, name: str) -> object:
        if not (sys.dont_write_bytecode and str(getattr(self, "path", "")).startswith(folders)):
            return original(self, name)
        sys.dont_write_bytecode = False
        try:
            return original(self, name)
        finally:
            sys.dont_write_bytecode = True

    loader.get_code = get_code


def _join_the_stage() -> None:
    job = os.environ.get(_VARIABLE)
    home, _, launch = (_job_of_an_ancestor() if job is None else job).partition(os.pathsep)
    is_first = __name__ != "sitecustomize" or "_nox_stages_hook" not in sys.modules
    # The launch may be over, or belong to another user, in which case this process's parent names the loss.
    if launch and is_first and os.access(launch, os.W_OK) and sys.hexversion >= 0x030A0000:
        if sys.dont_write_bytecode:  # only in the folders that nox-stages has made
            ours = [home] if __name__ == "sitecustomize" else [home, os.path.dirname(__file__)]
            _keep_bytecode(tuple(os.path.join(folder, "") for folder in ours))
        modules = set(sys.modules)
        sys.path.insert(0, home)
        try:
            from nox_stages_agent.runtime import process
        finally:
            sys.path.remove(home)
        process.join(launch, modules)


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


try:
    if __name__ == "sitecustomize":
        _run_the_shadowed_sitecustomize()
finally:
    _join_the_stage()
