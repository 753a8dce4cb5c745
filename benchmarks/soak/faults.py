"""The faults, and the processes that they strike: always ones below the Nox that the soak started."""

import errno
import os
import signal
import time
from contextlib import suppress

from nox_stages_agent import system

SIGNALS = {"kill": signal.SIGKILL, "terminate": signal.SIGTERM, "stop": signal.SIGSTOP, "crash": signal.SIGSEGV}
VICTIMS = ("rank", "rank parent", "launcher", "fork", "warm interpreter", "supervisor", "Nox")
FULL_DISK = ("fill", "disk")
CUT_LINK = ("cut", "link")
FILLER = "filler"


def all_faults(kinds, with_disk, with_hosts):
    signals = [(how, victim) for victim in kinds for how in SIGNALS]
    return signals + [FULL_DISK] * (3 if with_disk else 0) + [CUT_LINK] * (2 if with_hosts else 0)


def _words(pid):
    return system.read_proc(pid, "cmdline").decode().split("\0")


def _roles(pid):
    words = _words(pid)
    if os.path.basename(words[0]).startswith(("mpirun", "mpiexec", "hydra")):
        return ["launcher"]
    if words[1:3] == ["-m", "pytest"]:
        parent = system.read_proc(pid, "stat").rpartition(b")")[2].split()[1:2]
        if parent and _words(int(parent[0])) == words:
            return ["fork"]
        return ["warm interpreter", *["rank"] * ("tests/distributed" in words)]  # a lane has only one of the two
    if any(word.endswith("nox_stages_agent/__main__.py") for word in words):
        return ["rank parent" if "rank" in words else "supervisor"]
    return []


def victims(nox, kind):
    return [nox] if kind == "Nox" else [pid for pid in system.descendants(nox) if kind in _roles(pid)]


def fill(folder):
    with open(folder / FILLER, "wb", buffering=0) as filler:
        try:
            for _ in range(100_000):
                filler.write(b"\0" * 4096)
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise


def strike(run, fault, results, rng, usual_seconds, hosts=None):
    """Strike at a random moment. Returns False if the run was over first."""
    (how, kind), process = fault, run.process
    if kind not in ("Nox", "supervisor", "warm interpreter", "disk"):  # the others live for a small part of the run
        while not run.is_over() and not victims(process.pid, "launcher" if kind == "link" else kind):
            time.sleep(0.01)
        usual_seconds /= 5
    time.sleep(rng.uniform(0, usual_seconds))
    if run.is_over():
        return False
    if fault == FULL_DISK:
        fill(results)
        return True
    if fault == CUT_LINK:
        if is_in_use := bool(victims(process.pid, "launcher")):
            hosts.link(rng.choice(["far1", "far2"]), "down")
        return is_in_use
    with suppress(IndexError, ProcessLookupError):
        os.kill(rng.choice(victims(process.pid, kind)), SIGNALS[how])
        if fault == ("stop", "Nox"):  # as with Ctrl-Z; only its user can bring it back
            time.sleep(rng.uniform(1, 8))
            process.send_signal(signal.SIGCONT)
        return True
    return False
