"""One start of a stage's processes, followed to their end."""

import json
import os

from nox_stages_agent import system
from nox_stages_agent.protocol import launch_files, registry
from nox_stages_agent.protocol.job import JOB_VARIABLE, Job
from nox_stages_agent.protocol.nox_messages import (
    Cancelling,
    FailuresPrinted,
    LaunchEnding,
    LauncherFailed,
    RanksStarted,
    Reached,
    StageEvent,
)
from nox_stages_agent.protocol.rank_messages import (
    ColdStart,
    Exited,
    Leftovers,
    Output,
    ParentHello,
    ParentReply,
    Probed,
)
from nox_stages_agent.supervisor import placement
from nox_stages_agent.supervisor.channel import Channel, LaunchMessage
from nox_stages_agent.supervisor.inbox import Disconnected, Inbox, Peer
from nox_stages_agent.supervisor.link import NoxLink
from nox_stages_agent.supervisor.monitors.base import LaunchContext
from nox_stages_agent.supervisor.monitors.command import CommandMonitor
from nox_stages_agent.supervisor.monitors.independent import IndependentMonitor
from nox_stages_agent.supervisor.monitors.lockstep import LockstepMonitor
from nox_stages_agent.supervisor.process_group import RankGroup, SingleProcess, job_value
from nox_stages_agent.supervisor.scheduler import Scheduler

_TEARDOWN_SECONDS = 3  # for fixtures, once the stage is cancelled


class Launch:
    def __init__(self, job: Job, number: int, scheduler: Scheduler, nox: NoxLink, lane: int) -> None:
        """`lane` is 0 unless other launches may run beside this one."""
        self._job, self._lane = job, lane
        self._nox = nox
        self._scheduler, self._number = scheduler, number
        self.needs_cold_start = False
        self._inbox = inbox = Inbox[LaunchMessage]()
        self._folder = folder = launch_files.folder_of(job.work, number)
        self._write_files()
        self._channel = Channel(inbox, folder, job.many_hosts)
        self._group = (
            RankGroup(job, folder, inbox, self._relay, self._channel.cut_off)
            if job.ranks or job.entry or lane
            else SingleProcess(job, folder, inbox)
        )
        kind = CommandMonitor if job.command else LockstepMonitor if job.ranks else IndependentMonitor
        self._monitor = kind(LaunchContext(job, number, scheduler, self._group, self._emit, nox.now, lane))
        self._tidied_at = nox.now()
        self._started = None if job.queued else nox.now()  # when the launcher was out of any queue
        self._exited: set[int] = set()

    def _write_files(self) -> None:
        job, folder = self._job, self._folder
        os.makedirs(os.path.join(folder, registry.FOLDER))
        carry = {JOB_VARIABLE: job_value(folder), "PYTHONPATH": job.prepend["PYTHONPATH"]} if job.hook_in_path else None
        with open(os.path.join(folder, launch_files.MEASURE_FILE), "w", encoding="utf-8") as file:
            json.dump(
                {
                    "measure": job.measure and job.measure._asdict(),
                    "carry": carry,
                    "record": job.reuse and job.reuse.roots,
                },
                file,
            )
        selection = job.selection and job.selection._replace(files=self._scheduler.files_of(self._number))
        launch_files.write(folder, launch_files.SELECTION_FILE, selection)

    def run(self) -> str | None:
        """Returns why tests may be left, or None if they must not get another launch."""
        monitor = self._monitor
        if not self._lane:
            self._nox.on_input = self._group.feed
        try:
            self._group.start()
            if self._group.has_started:
                monitor.begin()
            while not (monitor.is_done() or self._group.lost_contact()):
                self._step()
            if lost := self._group.lost_contact():  # fresh ranks could not reach that host either
                monitor.abort(lost)
            if not monitor.is_stopped and (names := self._group.await_leftovers()):
                self._nox.emit(Leftovers(names))
        finally:
            if not monitor.is_stopped:
                self._group.end()
            self._channel.close()
        for message in self._inbox.remaining():
            if isinstance(message, Output):
                self._relay(message)
            elif isinstance(message, Exited):
                monitor.note_memory(message)
        if self.is_void:
            from shutil import rmtree

            rmtree(self._folder)
            return None
        monitor.conclude()
        for spent in monitor.spent.values():
            self._nox.emit(spent)
        return monitor.restart_reason if monitor.may_relaunch else None

    @property
    def is_void(self) -> bool:
        """Whether a cold start takes its place, since it had completed no test. It then leaves nothing."""
        return self.needs_cold_start and not self._scheduler.completed[self._number]

    def _step(self) -> None:
        message, sender = self._inbox.take(0.1)
        if self._nox.cancelled:
            self._cancel()
            return
        if message is not None:
            self._dispatch(message, sender)
        if self._nox.now() > self._tidied_at + 0.1:
            self._tidied_at = self._nox.now()
            self._group.tree.reap()
            self._nox.flush()
        monitor, job = self._monitor, self._job
        if monitor.in_debugger:
            self._nox.on_input = self._group.feed
        if monitor.is_done():
            return
        if job.spent + self._nox.now() > job.timeout and not monitor.debugging:
            reached = f"the stage reached its `timeout` of {job.timeout:g} s"
            if self._group.has_started:
                monitor.abort(reached)
            else:
                self._fail_to_start(f"had not started every rank when {reached}")
        elif self._group.has_started:
            if not self._inbox.has_news():  # or a test that has finished in time could be taken for late
                monitor.check_limits()
        elif self._started is not None and self._nox.now() > self._started + job.collect_timeout:
            self._fail_to_start(f"had not started every rank after {job.collect_timeout:g} s (`collect-timeout`)")

    def _cancel(self) -> None:
        self._monitor.keep_failures()
        self._nox.emit(Cancelling())
        self._group.interrupt()
        deadline = self._nox.now() + _TEARDOWN_SECONDS
        while self._group.has_started and len(self._exited) < self._group.size and self._nox.now() < deadline:
            message, _ = self._inbox.take(0.1)
            if isinstance(message, Output):
                self._relay(message)
            elif isinstance(message, Exited) and message.rank is not None:
                self._exited.add(message.rank)
        self._group.end()
        self._monitor.is_stopped = True

    def _dispatch(self, message: LaunchMessage | Disconnected, sender: Peer | None) -> None:
        ranks = self._group if isinstance(self._group, RankGroup) else None
        if isinstance(message, Output):
            self._relay(message)
        elif isinstance(message, Exited):
            self._on_exit(message)
        elif isinstance(message, ColdStart):
            self.needs_cold_start = True
            self._monitor.start_over("a preloaded process could not go on")
            self._nox.emit(message)
        elif isinstance(message, Probed):
            self._monitor.on_probed(message)
        elif isinstance(message, ParentReply):
            return  # it came after its request had been given up
        elif isinstance(message, Disconnected) and message.error:
            self._monitor.abort(f"a process broke the protocol: {message.error}. Is another nox-stages installed?")
        elif isinstance(message, ParentHello):
            assert ranks and sender
            if self._started is None:
                self._started = self._nox.now()
            if wrong := ranks.add_parent(sender, message, self._channel.addresses[sender]):
                self._monitor.abort(wrong)
            elif ranks.has_started:
                self._emit(RanksStarted(placement.describe(ranks.nodes) if len({*ranks.nodes}) > 1 else ""))
                self._monitor.begin()
        elif ranks and isinstance(message, Disconnected) and (rank := ranks.rank_of(sender)) is not None:
            ranks.lose(rank)
            if ranks.lost_contact():
                return
            if ranks.has_started:
                self._rank_ended(rank, None, None)
            else:
                self._fail_to_start(f"lost rank {rank} before every rank had started")
        elif sender:
            self._monitor.handle(sender, message)

    def _on_exit(self, message: Exited) -> None:
        self._monitor.note_memory(message)
        if message.rank is not None:
            self._rank_ended(message.rank, message.status, message.entry)
        elif not self._group.has_started:
            self._fail_to_start(f"{system.describe_exit(message.status)} before every rank had started")

    def _rank_ended(self, rank: int, status: int | None, entry: str | None) -> None:
        if rank not in self._exited:
            self._exited.add(rank)
            self._monitor.rank_ended(rank, status, entry)

    def _relay(self, event: Output | LaunchEnding) -> None:
        if isinstance(event, Output) and event.rank is not None:
            self._monitor.note_output(event.rank, event.data)
        self._emit(event)

    def _emit(self, event: StageEvent) -> None:
        """Nox follows the phases of one launch at a time, so those of a launch in a lane are left out."""
        if self._lane and isinstance(event, Output):
            self._nox.emit(event._replace(launch=self._number))
        elif not (self._lane and isinstance(event, (Reached, RanksStarted, LaunchEnding, FailuresPrinted))):
            self._nox.emit(event)

    def _fail_to_start(self, what: str) -> None:
        self._monitor.stop_all()
        self._monitor.keep_failures()
        self._nox.emit(LauncherFailed(f"the launcher {what}"))
