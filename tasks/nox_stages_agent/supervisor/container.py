"""What the supervisor does only in a container."""

import os
import sys
import time
from contextlib import suppress

from nox_stages_agent import system
from nox_stages_agent.supervisor.keeper import wait_until
from nox_stages_agent.supervisor.link import NoxLink


def hold(nox: NoxLink) -> None:
    """Be the container's first process, so that it ends when Nox does, even a killed Nox."""
    while not nox.cancelled:
        time.sleep(0.05)
        system.reap_orphans(set())

    def alone() -> bool:
        pids = map(int, filter(str.isdigit, os.listdir("/proc")))
        return not any(system.is_running(pid) for pid in pids if pid not in (1, os.getpid()))

    wait_until(alone, 10)  # a supervisor beside us is still cleaning up


def hand_back(folders: list[str], since: float) -> None:
    """Give what root made in the checkout to the checkout's owner. Under a rootless engine they are one."""
    if sys.platform != "win32" and folders and os.geteuid() == 0:
        owner = os.stat(folders[0])
        for top in folders if owner.st_uid else ():
            for folder, inner, names in os.walk(top):
                for path in (
                    folder,
                    *(os.path.join(folder, name) for name in [*names, *_links(folder, inner)]),
                ):
                    with suppress(OSError):
                        found = os.lstat(path)
                        if found.st_uid == 0 and found.st_ctime >= since - 2:
                            os.lchown(path, owner.st_uid, owner.st_gid)


def _links(folder: str, names: list[str]) -> list[str]:
    return [name for name in names if os.path.islink(os.path.join(folder, name))]
