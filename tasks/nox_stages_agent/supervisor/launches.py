"""Starts a job's launches as the scheduler allows, each followed by a thread of its own."""

import queue
import shutil
import tempfile

from nox_stages_agent.protocol.identity import CollectedTest
from nox_stages_agent.protocol.job import Job
from nox_stages_agent.protocol.nox_messages import LaunchFinished, LaunchStarted
from nox_stages_agent.supervisor import last_failed, sizing
from nox_stages_agent.supervisor.inbox import in_background
from nox_stages_agent.supervisor.launch import Launch
from nox_stages_agent.supervisor.link import NoxLink
from nox_stages_agent.supervisor.packing import Batch, Slot
from nox_stages_agent.supervisor.scheduler import Scheduler

_POLL_SECONDS = 0.1


class Launches:
    def __init__(self, job: Job, position: int, first_number: int, nox: NoxLink) -> None:
        """`position` is the job's in the order."""
        self._job, self._position, self._nox = job, position, nox
        self.next_number = first_number
        self._scheduler = Scheduler(job, nox.emit, nox.now)
        self._ended: queue.Queue[BaseException | None] = queue.Queue()
        self._temporary: str | None = None

    def run(self) -> None:
        job, scheduler = self._job, self._scheduler
        if job.command:
            scheduler.admit([CollectedTest(job.command)])
        # Another machine, or a container that a launcher starts, would not have the folder.
        if job.per_test and job.per_test.is_side_by_side and not (job.many_hosts or job.entry):
            self._temporary = tempfile.mkdtemp(prefix="")
        try:
            self._run_all()
        finally:
            if self._temporary:
                shutil.rmtree(self._temporary, ignore_errors=True)
        if scheduler.pytest_cache and scheduler.failing:
            last_failed.add(scheduler.pytest_cache, scheduler.failing)

    def _run_all(self) -> None:
        running, first_error = 0, None
        while True:
            while started := None if self._nox.was_cancelled else self._scheduler.start(self.next_number):
                self._start(*started)
                running += 1
            if not running:
                break
            try:
                error = self._ended.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                continue
            running -= 1
            if error and not first_error:
                first_error = error
                self._scheduler.stop()
        if first_error:
            raise first_error

    def _start(self, batch: Batch, slot: Slot) -> None:
        number, related = self.next_number, len(batch.tests) - batch.due
        self.next_number += 1
        self._nox.emit(
            LaunchStarted(number, batch.purpose, batch.due, related, batch.reason, self._position, *slot, batch.needs)
        )
        in_background(self._follow, number, batch, slot)

    def _follow(self, number: int, batch: Batch, slot: Slot) -> None:
        try:
            reason = self._launch(number, batch, slot)
            if slot.lane:
                self._nox.emit(LaunchFinished(number))
            if not self._nox.cancelled:
                self._scheduler.finish(number, reason)
        except BaseException as error:  # the main thread raises it
            self._ended.put(error)
        else:
            self._ended.put(None)

    def _launch(self, number: int, batch: Batch, slot: Slot) -> str | None:
        job = sizing.job_for(self._job, batch.needs, slot, self._temporary)
        launch = Launch(job, number, self._scheduler, self._nox, slot.lane)
        reason = launch.run()
        if launch.needs_cold_start:
            self._job = self._job._replace(preload=None)
        if launch.is_void:
            reason = Launch(job._replace(preload=None), number, self._scheduler, self._nox, slot.lane).run()
        return reason
