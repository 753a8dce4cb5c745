"""The processes of one launch: a single one, or ranks under their parents."""

import os
import subprocess
import time
from collections.abc import Callable, Container
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

from nox_stages_agent.protocol import rank_messages as messages
from nox_stages_agent.protocol.job import FREE_PORT, JOB_VARIABLE, NODE_VARIABLE, Entry, Job, agent_home, environment
from nox_stages_agent.protocol.nox_messages import LaunchEnding
from nox_stages_agent.protocol.outcomes import ProcessStack
from nox_stages_agent.protocol.rank_messages import Output, ParentHello, ParentReply, ParentRequest
from nox_stages_agent.supervisor import lifeline, placement
from nox_stages_agent.supervisor.channel import LOOPBACK, LaunchMessage, free_port
from nox_stages_agent.supervisor.inbox import Disconnected, Inbox, Peer
from nox_stages_agent.supervisor.process_tree import ProcessTree

StacksByRank = dict[int, list[ProcessStack]]
_REPLY_SECONDS = lifeline.SILENCE_SECONDS + 5  # so that a cut link is known for one by then


def job_value(launch: str) -> str:
    return agent_home() + os.pathsep + launch


class ProcessGroup(Protocol):
    """What a monitor may do with the processes. With `pid`, it concerns that process and those below it."""

    size: int
    chosen_port: str | None

    def stacks(self, pid: int | None = None) -> StacksByRank: ...

    def probe(self, rank: int) -> None:
        """Have the rank's parent send `Probed`."""

    def end(self, pid: int | None = None) -> None: ...

    def lost_contact(self) -> str | None:
        """The message for the hosts that have stopped answering, if any have."""


class SingleProcess:
    """One process, which counts as rank 0."""

    size = 1
    has_started = True

    def __init__(self, job: Job, launch: str, inbox: Inbox[LaunchMessage]) -> None:
        self.job = job
        self.launch = launch
        self.inbox = inbox
        self.tree = ProcessTree(inbox, launch)
        self.port = str(free_port())
        self.env = dict(job.env) if job.entry else environment(job.env, job.unset, job.prepend, job.extend)
        self.chosen_port = self.port if self.env.get("MASTER_PORT") == FREE_PORT else None
        if self.chosen_port:
            self.env["MASTER_PORT"] = self.port

    def start(self) -> None:
        env = {**self.env, JOB_VARIABLE: job_value(self.launch)}
        stdin = subprocess.DEVNULL if self.job.command else subprocess.PIPE
        self.tree.start(self.job.argv, env, self.job.cwd, 0, self.job.preload, stdin=stdin)

    def feed(self, message: messages.Input) -> None:
        self.tree.feed(message.data)

    def interrupt(self) -> None:
        self.tree.interrupt()

    def stacks(self, pid: int | None = None) -> StacksByRank:
        return {0: self.tree.stacks(pid)}

    def probe(self, rank: int) -> None:
        """It has no parent, and no other rank to wait for."""

    def await_leftovers(self) -> list[str]:
        return self.tree.await_leftovers()

    def lost_contact(self) -> str | None:
        return None

    def end(self, pid: int | None = None) -> None:
        with self.inbox.unthrottled():
            self.tree.end(pid)


class _Parent(NamedTuple):
    peer: Peer
    hello: ParentHello
    address: str


class RankGroup(SingleProcess):
    """The process tree here has the launcher. Each rank's own is in its parent, perhaps on another machine.

    A job that has an `entry` and no ranks runs under a parent too, since only a parent can follow it into its place.
    So does one beside which others run: the parent adopts its orphans, which keeps them apart from the others'.
    """

    def __init__(
        self,
        job: Job,
        launch: str,
        inbox: Inbox[LaunchMessage],
        relay: Callable[[Output | LaunchEnding], None],
        cut_off: Container[str] = (),
    ) -> None:
        """`cut_off` gains each address that stops answering."""
        super().__init__(job, launch, inbox)
        self.env.pop(NODE_VARIABLE, None)  # mpirun would hand this node's name to the ranks on every node
        self._entry = job.entry or Entry([], self.env)
        self._cut_off = cut_off
        self.size = job.ranks or 1
        self.has_started = False
        self._parents: dict[int, _Parent] = {}
        self._relay = relay
        self._lost: set[Peer] = set()

    def start(self) -> None:
        main = os.path.join(agent_home(), "nox_stages_agent", "__main__.py")
        parent = [self.job.rank_python, "-I", "-S", main, "rank", self.launch]
        # Launchers get no rank variables but their own, and are no part of what is measured.
        entry = self._entry
        env = {name: value for name, value in entry.env.items() if not name.startswith(("MASTER_", NODE_VARIABLE))}
        env[JOB_VARIABLE] = ""
        parent = [*entry.argv, *parent]
        if self.job.launcher:
            args = [arg.replace(FREE_PORT, self.port) for arg in self.job.launcher]
            self.tree.start([*args, *parent], env, self.job.cwd, None)
        else:
            for rank in range(self.size):
                self.tree.start(parent, {**env, "RANK": str(rank)}, self.job.cwd, None)

    def add_parent(self, peer: Peer, hello: ParentHello, address: str) -> str | None:
        """Starts the ranks once all parents are there. Returns what is wrong, if anything."""
        rank = hello.rank
        if rank in self._parents or not 0 <= rank < self.size:
            return (
                f"the launcher started {'a second' if rank in self._parents else 'a'} rank {rank}, but "
                f"world-size is {self.size}. Leave the number of ranks out of `launcher-args`."
            )
        self._parents[rank] = _Parent(peer, hello, address)
        if len(self._parents) == self.size:
            if self.job.placement and (wrong := placement.what_is_wrong(self.job.placement, self.nodes)):
                return wrong
            self.has_started = True
            for number in self._parents:
                self._start_rank(number)
        return None

    @property
    def nodes(self) -> list[str]:
        """That of each rank that has connected, in order."""
        return [self._parents[rank].hello.node for rank in sorted(self._parents)]

    def lost_contact(self) -> str | None:
        lost = {
            parent.hello.node: parent.address for parent in self._parents.values() if parent.address in self._cut_off
        }
        if not lost:
            return None
        hosts = ", ".join(f"{node} ({address})" for node, address in sorted(lost.items()))
        return f"lost contact with {hosts}: the host or its link was down for {lifeline.SILENCE_SECONDS} s"

    def _start_rank(self, rank: int) -> None:
        parent, first = self._parents[rank], self._parents[0]
        neighbours = sorted(n for n, other in self._parents.items() if other.hello.node == parent.hello.node)
        if len({other.hello.host_name for other in self._parents.values()}) == 1:
            address = LOOPBACK
        else:  # a rank beside the supervisor may have reached it over loopback
            address = first.hello.host_name if first.address.startswith("127.") else first.address
        numbering = {
            "RANK": str(rank),
            "WORLD_SIZE": str(self.size),
            "LOCAL_RANK": str(neighbours.index(rank)),
            "LOCAL_WORLD_SIZE": str(len(neighbours)),
            "MASTER_ADDR": address,
            "MASTER_PORT": str(first.hello.port),
        }
        job = self.job
        fixed = {name: self.env[name] for name in job.fixed_env if name in self.env} | (numbering if job.ranks else {})
        fixed[JOB_VARIABLE] = job_value(self.launch)
        edits = messages.Edits(job.unset, job.prepend, job.extend) if job.entry else None
        order = messages.StartRank(job.argv, job.cwd, self.env, fixed, not job.command, edits, job.preload)
        parent.peer.send(order._replace(is_rank=bool(job.ranks)))

    def rank_of(self, peer: Peer | None) -> int | None:
        return next((rank for rank, parent in self._parents.items() if parent.peer is peer), None)

    def lose(self, rank: int) -> None:
        self._lost.add(self._parents[rank].peer)

    def feed(self, message: messages.Input) -> None:
        if parent := self._parents.get(message.rank):  # keys may be pressed before the rank has connected
            parent.peer.send(message)

    def probe(self, rank: int) -> None:
        self._parents[rank].peer.send(messages.Probe())

    def interrupt(self) -> None:
        for parent in self._parents.values():
            parent.peer.send(messages.Interrupt())

    def _ask(self, request: ParentRequest) -> dict[int, ParentReply]:
        """Send a request to every parent. Other messages wait, since the launch is ending."""
        if not self.has_started:
            return {}
        waiting = {parent.peer: rank for rank, parent in self._parents.items() if parent.peer not in self._lost}
        for peer in waiting:
            peer.send(request)
        replies, postponed = {}, []
        deadline = time.monotonic() + _REPLY_SECONDS
        while waiting and time.monotonic() < deadline:
            message, sender = self.inbox.take(0.2)
            if isinstance(message, Output):
                self._relay(message)
            elif isinstance(message, ParentReply) and sender in waiting:
                replies[waiting.pop(sender)] = message
            elif isinstance(message, Disconnected) and sender in waiting:
                self.lose(waiting.pop(sender))
            elif message is not None:
                postponed.append((message, sender))
        self._lost.update(waiting)  # a parent that does not reply is not asked again
        for message, sender in postponed:
            self.inbox.post(message, sender)
        return replies

    def stacks(self, pid: int | None = None) -> StacksByRank:
        replies = self._ask(messages.GetStacks()).items()
        return {rank: reply.processes for rank, reply in replies if isinstance(reply, messages.Stacks)}

    def await_leftovers(self) -> list[str]:
        replies = sorted(self._ask(messages.AwaitLeftovers()).items())
        return [name for _, reply in replies if isinstance(reply, messages.Leftovers) for name in reply.names]

    def end(self, pid: int | None = None) -> None:
        if self.has_started:
            self._relay(LaunchEnding())
        self._ask(messages.EndProcesses())
        # Released parents exit with 0, and the launcher follows them by itself.
        for parent in self._parents.values():
            parent.peer.send(messages.Release())
        with self.inbox.unthrottled():
            if len(self._parents) < self.size or self._lost or self.tree.await_leftovers():
                self._cancel_job()
            self.tree.end()

    def _cancel_job(self) -> None:
        job = next((parent.hello.slurm_job for parent in self._parents.values()), "")
        if self.job.cancel and job.isdigit():
            streams: dict[str, Any] = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
            with suppress(OSError, subprocess.TimeoutExpired):  # the job's time limit is what remains
                subprocess.run([*self.job.cancel, job], env=self._entry.env, timeout=10, check=False, **streams)
