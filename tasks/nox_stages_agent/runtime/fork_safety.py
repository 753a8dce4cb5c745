"""Tells whether imports have left a process that is safe to fork, and gives a fork its own random numbers."""

import mmap
import os
import random
import sys
import time
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from nox_stages_agent import system
from nox_stages_agent.protocol import registry

assert sys.platform == "linux"

_GPU_DEVICES = ("/dev/nvidia", "/dev/kfd", "/dev/dri/", "/dev/dxg")
_HARMLESS_FILES = ("/dev/null", "/dev/urandom", "/dev/random")
_UNREAD = "unread"  # a file of the variables that no library names


def _open_files() -> set[str]:
    found = set()
    for number in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            found.add(os.readlink(f"/proc/self/fd/{number}"))
    return found


def _libraries() -> set[str]:
    lines = (line.split(maxsplit=5) for line in os.fsdecode(system.read_proc(os.getpid(), "maps")).splitlines())
    return {fields[5] for fields in lines if "x" in fields[1] and fields[5:] and fields[5].startswith("/")}


def _has_threads() -> bool:
    """Some libraries, such as OpenBLAS, stop theirs for a fork. So this forks once to see."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if not (pid := os.fork()):
            os._exit(0)
    os.waitpid(pid, 0)
    for _ in range(20):
        if len(os.listdir("/proc/self/task")) == 1:
            return False
        time.sleep(0.005)
    return True


class ProcessState:
    """Take it before the imports."""

    def __init__(self, folder: str) -> None:
        self._files, self._libraries = _open_files(), _libraries()
        self._unread = os.path.join(folder, _UNREAD)
        registry.append(self._unread)

    def why_unsafe(self) -> str | None:
        """Call it after them."""
        self._libraries = _libraries() - self._libraries
        opened = sorted(_open_files() - self._files - set(_HARMLESS_FILES))
        mpi = sys.modules.get("mpi4py.MPI")
        if mpi and mpi.Is_initialized():
            return "the imports have started MPI"
        if gpu := next((name for name in opened if name.startswith(_GPU_DEVICES)), None):
            return f"the imports have started CUDA or another GPU runtime ({gpu} is open)"
        if system.children():
            return "the imports have started a process"
        if _has_threads():
            return "the imports have started threads"
        return f"the imports keep {opened[0]} open, which forks would share" if opened else None

    def libraries_name(self, variable: str) -> bool:
        """Whether compiled code that the imports loaded may read it. Its calls of `getenv` cannot be seen."""
        if variable in registry.Log(self._unread).all(_UNREAD):
            return False
        for path in self._libraries:
            with (
                suppress(OSError, ValueError),
                open(path, "rb") as file,
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
            ):
                if data.find(os.fsencode(variable) + b"\0") >= 0:
                    return True
        registry.append(self._unread, (_UNREAD, variable))  # for later forks, since the search is slow
        return False


class SeedWatch:
    """Tells whether the imports set a seed, which a fork would replace. Make it before them."""

    def __init__(self) -> None:
        random.seed()
        random.gauss(0, 1)  # it keeps a second number, until it is seeded
        self._torch_seed: int | None = None

    def look(self, *_: object) -> None:
        """Call it before each module runs."""
        if self._torch_seed is None:
            self._torch_seed = _torch_seed()

    def why_unsafe(self) -> str | None:
        numpy = sys.modules.get("numpy.random")
        generator = numpy.get_bit_generator() if numpy and hasattr(numpy, "get_bit_generator") else None
        is_seeded = {
            "random": random.getstate()[-1] is None,
            "NumPy": getattr(generator, "seed_seq", True) is None,
            "torch": self._torch_seed not in (None, _torch_seed()),
        }
        return next((f"the imports set the seed of {name}" for name, found in is_seeded.items() if found), None)


def _torch_seed() -> int | None:
    generator = getattr(sys.modules.get("torch"), "__dict__", {}).get("default_generator")
    return None if generator is None else int(generator.initial_seed())


def reseed(modules: Mapping[str, Any]) -> None:
    """`random` does this by itself."""
    if numpy := modules.get("numpy.random"):
        numpy.seed()
    if torch := modules.get("torch"):
        torch.default_generator.seed()
