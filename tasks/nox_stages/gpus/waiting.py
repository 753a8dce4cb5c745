"""Waits for its turn and until a whole group of devices is free, and takes the group in one step."""

import os
import pwd
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager

from msgspec import Struct

from nox_stages.gpus import locks, queue
from nox_stages.gpus.choice import Group, best_group
from nox_stages.gpus.devices import Device
from nox_stages.gpus.discovery import Survey
from nox_stages.gpus.request import GpuRequest
from nox_stages.util import console
from nox_stages.util.errors import StageError
from nox_stages.util.text import plural

assert sys.platform != "win32"  # type checkers stop here on Windows, which never imports this

POLL_SECONDS = 2.0
REMINDER_SECONDS = 30.0
CHOICE_SECONDS = 20.0


class LeaseAttempt(Struct):
    group: Group | None = None
    claims: dict[Device, str] = {}  # the job that has it, or that comes first
    busy: list[Device] = []

    def obstacles(self) -> list[str]:
        by_claim: dict[str, list[str]] = {}
        for device, claim in self.claims.items():
            by_claim.setdefault(claim, []).append(device.label)
        lines = [f"{', '.join(labels)}: {claim}" for claim, labels in by_claim.items()]
        for device in self.busy:
            use = "a process is running on it" if device.processes else device.describe_memory()
            lines.append(f"{device.label}: {use}")
        return lines

    def state(self) -> object:
        """What must change for the wait to be reported again. A drifting memory figure is not part of it."""
        return {device.id: claim for device, claim in self.claims.items()}, {device.id for device in self.busy}


class Waiter(Struct, frozen=True):
    request: GpuRequest
    found: Survey
    size: int

    @contextmanager
    def hold(self, devices: Sequence[Device], environ: Mapping[str, str]) -> Iterator[tuple[Group, list[str]]]:
        """Yields the group, and why other devices were skipped."""
        with locks.lease_folder(environ) as folder, ExitStack() as held:
            with folder.explaining_errors(), closing(queue.Queue(folder)) as turn:
                taken = self._wait(devices, folder, turn, held)
            yield taken

    def _wait(
        self, devices: Sequence[Device], folder: locks.Folder, turn: queue.Queue, held: ExitStack
    ) -> tuple[Group, list[str]]:
        deadline = time.monotonic() + self.request.wait
        wanted = plural(self.size, "linked GPU" if self._needs_links else "GPU")
        shown, shown_at = None, 0.0
        while True:
            attempt = self._attempt(devices, folder, turn, held)
            if attempt.group:
                return attempt.group, attempt.obstacles()
            now = time.monotonic()
            if now >= deadline:
                raise StageError(
                    f"timed out waiting for {wanted} after {self.request.wait:g} s. Try later, raise "
                    f"`device-wait`, or raise `device-max-used` from {self.request.max_memory_used:g}%."
                    + "".join(f"\n    {line}" for line in attempt.obstacles())
                )
            if attempt.state() != shown or now - shown_at >= REMINDER_SECONDS:
                shown, shown_at = attempt.state(), now
                console.say(f"waiting for {wanted}, for at most {deadline - now:.0f} s more:")
                for line in attempt.obstacles():
                    console.say(f"  {line}")
            time.sleep(min(POLL_SECONDS, deadline - now))
            devices = self.found.source.measure(devices)

    @property
    def _needs_links(self) -> bool:
        return self.request.require_links and self.size > 1

    def _attempt(
        self, devices: Sequence[Device], folder: locks.Folder, turn: queue.Queue, held: ExitStack
    ) -> LeaseAttempt:
        """Takes a whole group or nothing, so that no job holds half of what another needs."""
        attempt = LeaseAttempt()
        with _exclusive_choice(folder), ExitStack() as probed:
            ahead = turn.ahead()
            free: dict[Device, list[locks.Lock]] = {}
            closers: dict[Device, ExitStack] = {}
            for device in devices:
                closers[device] = probed.enter_context(ExitStack())
                files = [closers[device].enter_context(closing(folder.open(k))) for k in device.lease_keys]
                if refused := next((lock for lock in files if not lock.try_take()), None):
                    attempt.claims[device] = f"leased by {refused.holder()}"
                elif device.processes or (device.percent_used or 0) > self.request.max_memory_used:
                    attempt.busy.append(device)
                elif first := next((ticket for ticket in ahead if not ticket.keys.isdisjoint(device.lease_keys)), None):
                    attempt.claims[device] = f"kept for {locks.printable(first.holder)}, which has waited longer"
                else:
                    free[device] = files
            group = best_group(list(free), self.size, self.found.links)
            if group and (group.linked or not self._needs_links):
                attempt.group = group
                note = f"{self.request.holder} ({_this_process()}, since {time.strftime('%H:%M:%S')})"
                for device in group.devices:
                    held.enter_context(closers[device].pop_all())
                    for lock in free[device]:
                        lock.write_note(note)
                turn.close()
            else:
                keys = (key for device in devices for key in device.lease_keys)
                turn.stay(keys, f"{self.request.holder} ({_this_process()})")
        return attempt


@contextmanager
def _exclusive_choice(folder: locks.Folder) -> Iterator[None]:
    """One job chooses at a time: probing a lock takes it for a moment, which would mislead another."""
    deadline = time.monotonic() + CHOICE_SECONDS
    with closing(folder.open("choosing")) as lock:
        while not lock.try_take():
            if time.monotonic() >= deadline:
                raise StageError(
                    f"another job ({lock.holder()}) has been choosing GPUs for {CHOICE_SECONDS:g} s. "
                    "If it is suspended, resume or end it."
                )
            time.sleep(0.02)
        lock.write_note(_this_process())
        yield


def _this_process() -> str:
    try:
        user = pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        user = str(os.geteuid())
    return f"user {user}, pid {os.getpid()}"
