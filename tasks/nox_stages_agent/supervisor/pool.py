"""For `preload`: keeps a warm interpreter for each rank, for as long as Nox wants them."""

import json
import os
import socket
import sys
import tempfile
from contextlib import suppress
from typing import NamedTuple

from nox_stages_agent.protocol import forks
from nox_stages_agent.protocol.job import JOB_VARIABLE
from nox_stages_agent.protocol.launch_files import MEASURE_FILE
from nox_stages_agent.protocol.nox_messages import KeepWarm, Lingering
from nox_stages_agent.protocol.rank_messages import Exited
from nox_stages_agent.supervisor.inbox import Inbox
from nox_stages_agent.supervisor.link import NoxLink
from nox_stages_agent.supervisor.process_group import job_value
from nox_stages_agent.supervisor.process_tree import ProcessTree, wait_until

assert sys.platform == "linux"


class _Interpreter(NamedTuple):
    started_for: forks.ForkRequest
    control: socket.socket  # it exits when this closes


class _Pool:
    def __init__(self, folder: str, tree: ProcessTree) -> None:
        self._folder, self._tree = folder, tree
        self._interpreters: dict[tuple[int, int], _Interpreter] = {}  # by lane and rank

    def pass_on(self, request: forks.ForkRequest, descriptors: list[int]) -> None:
        wanted = request._replace(
            env={name: value for name, value in request.env.items() if name not in forks.PER_LAUNCH}
        )
        key = request.preload.lane, request.rank
        if earlier := self._interpreters.get(key):
            with suppress(OSError):  # it has died
                if earlier.started_for == wanted:
                    forks.send(earlier.control, request, descriptors)
                    return
            earlier.control.close()
        self._interpreters[key] = interpreter = self._start(wanted)
        forks.send(interpreter.control, request, descriptors)

    def close(self) -> None:
        for interpreter in self._interpreters.values():
            interpreter.control.close()
        wait_until(lambda: not self._tree.has_processes(), 1)  # for their exit handlers

    def _start(self, request: forks.ForkRequest) -> _Interpreter:
        """With pytest's own command. The start-up hook finds what `runtime/warm.py` needs in place of a launch."""
        folder = tempfile.mkdtemp(dir=self._folder)
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            with open(os.path.join(folder, MEASURE_FILE), "w", encoding="utf-8") as file:
                json.dump({"control": theirs.fileno()}, file)
            env = request.env | {JOB_VARIABLE: job_value(folder)}
            self._tree.start(request.argv, env, request.cwd, request.rank, pass_fds=[theirs.fileno()])
        ours.settimeout(5)
        return _Interpreter(request, ours)


def keep_warm(task: KeepWarm, nox: NoxLink) -> None:
    inbox = Inbox[Exited]()
    tree = ProcessTree(inbox)
    with forks.new_socket() as listener, tempfile.TemporaryDirectory(dir=task.folder) as folder:
        pool = _Pool(folder, tree)
        listener.bind(task.address)
        listener.listen(1024)
        listener.settimeout(0.05)
        nox.emit(Lingering())
        while not nox.cancelled:
            with suppress(OSError), listener.accept()[0] as connection:  # a request that fails is started cold
                if forks.peer_of(connection)[1] == os.geteuid():  # such an address has no permissions
                    _serve(pool, connection)
            if any(isinstance(event, Exited) for event in inbox.remaining()):  # what an import prints is of no use
                tree.kill_orphans()
            tree.reap()
        with inbox.unthrottled():
            pool.close()
            tree.end()


def _serve(pool: _Pool, connection: socket.socket) -> None:
    request, descriptors = forks.receive(connection, forks.ForkRequest)
    try:
        if request:
            pool.pass_on(request, [connection.fileno(), *descriptors])
    finally:
        for descriptor in descriptors:
            os.close(descriptor)
