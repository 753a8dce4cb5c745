"""Nox's end of a supervisor. All work that takes time goes through one, so none outlives its limit or Nox."""

import queue
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from nox_stages.places.place import Place
from nox_stages.util.errors import StageError
from nox_stages.util.process import ProcessResult
from nox_stages_agent import system
from nox_stages_agent.protocol import nox_messages as events
from nox_stages_agent.protocol.job import FREE_PORT, Extensions
from nox_stages_agent.protocol.nox_messages import FromNox, ToNox
from nox_stages_agent.protocol.rank_messages import Input, Output
from nox_stages_agent.protocol.wire import ProtocolError, Wire

_SILENCE_SECONDS = 30  # it sends a heartbeat every two
_CLEAN_UP_SECONDS = 60
_KEPT_OUTPUT = 8 * 1024 * 1024


class Supervisor:
    def __init__(self, place: Place, env: Mapping[str, str], *, for_stage: bool = False) -> None:
        """With `for_stage`, it loads what a stage needs while it waits for its order."""
        self._place = place
        argv, own_env = place.supervisor(env)
        argv = [*argv, "stage"] if for_stage else argv
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self._earlier_children: list[int] = []
        self._process = subprocess.Popen(argv, env=own_env, **pipes, **system.detached())
        assert self._process.stdin and self._process.stdout
        self._wire: Wire[ToNox, FromNox] = Wire(self._process.stdout, self._write, ToNox)
        self._messages: queue.Queue[ToNox | ProtocolError | None] = queue.Queue(maxsize=256)
        self._errors = b""
        self._silence_limit = _SILENCE_SECONDS + place.start_seconds
        self._ordering: threading.Thread | None = None
        self._ended = self._is_closed = self.done = False
        self._readers = [threading.Thread(target=read, daemon=True) for read in (self._read, self._read_errors)]
        for reader in self._readers:
            reader.start()

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def __enter__(self) -> "Supervisor":
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        self.cancel()
        with suppress(StageError):
            for _message in self.messages():
                pass
        if self._ordering and not self.done:
            self._kill_leftovers()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_CLEAN_UP_SECONDS)
        self._process.kill()
        system.adopt_orphans(False)

    def _kill_leftovers(self) -> None:
        """A supervisor that was killed or stopped has not ended its processes."""
        for _ in range(100):
            strays = [pid for pid in system.children() if pid not in self._earlier_children or pid == self._process.pid]
            if not strays:
                return
            for pid in [below for stray in strays for below in (*system.descendants(stray), stray)]:
                system.kill(pid)
            time.sleep(0.02)

    def _write(self, data: bytes) -> None:
        assert self._process.stdin
        self._process.stdin.write(data)
        self._process.stdin.flush()

    def _read(self) -> None:
        try:
            while (message := self._wire.receive()) is not None:
                if not isinstance(message, events.Alive) or self._messages.empty():  # no one may listen for hours
                    self._messages.put(message)
        except ProtocolError as error:
            self._messages.put(error)
        else:
            self._messages.put(None)

    def _read_errors(self) -> None:
        assert self._process.stderr
        for line in self._process.stderr:
            self._errors = (self._errors + line)[-4000:]

    def order(self, task: events.Task) -> None:
        """Sent in the background: an order can outgrow the pipe, and a stopped supervisor would block Nox forever."""
        system.adopt_orphans()  # should the supervisor be killed, what it started comes to this process
        self._earlier_children = system.children()
        order = events.Order(task, self._place.folders_to_hand_back())
        self._ordering = threading.Thread(target=self._wire.send, args=[order], daemon=True)
        self._ordering.start()

    def feed(self, message: Input) -> None:
        self._wire.send(message)

    def cancel(self) -> None:
        threading.Thread(target=self._close_input, daemon=True).start()

    def _close_input(self) -> None:
        """Waits for any write in progress, which ends at the latest when the supervisor is killed."""
        if self._ordering:
            self._ordering.join()
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()

    def messages(self) -> Iterator[ToNox]:
        """What it reports until it is done. Can be called again after an interruption."""
        silent = 0
        while not self._ended:
            try:
                message = self._messages.get(timeout=1)
            except queue.Empty:
                silent += 1  # counted, not timed, so that a suspended laptop does not run the limit out
                if silent < self._silence_limit:
                    continue
                message = None
            if message is None:
                self._ended = True
                raise StageError(self._describe_exit(exiting=silent < self._silence_limit))
            if isinstance(message, ProtocolError):
                self._ended = True
                raise StageError(f"the supervisor sent an invalid message: {message}")
            silent, self._silence_limit = 0, _SILENCE_SECONDS
            self._ended = self.done = isinstance(message, events.Done)
            yield message

    def _describe_exit(self, *, exiting: bool) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5 if exiting else 0)
        self._readers[1].join(1)
        return self._place.describe_supervisor_exit(
            self._process.returncode, self._errors.decode(errors="replace").strip()
        )


class Spare:
    """A supervisor that is started before it is needed, since that takes as long as all of Nox's other work."""

    def __init__(self, place: Place, *, refills: bool) -> None:
        """With `refills`, for many short runs, the next is started as soon as one is taken."""
        self._place, self._refills = place, refills
        self._stack = ExitStack()
        self._next: Supervisor | None = None
        self._names: set[str] = set()

    def start(self, env: Mapping[str, str]) -> None:
        self.close()
        self._next, self._names = self._stack.enter_context(Supervisor(self._place, env, for_stage=True)), set(env)

    def take(self, env: Mapping[str, str]) -> Supervisor:
        """A job sets the value of each of its variables, so the supervisor must only have no others."""
        if not (self._next and self._next.is_alive and self._names <= env.keys()):
            self.start(env)
        assert self._next
        ready, self._next = self._next, None
        self._stack.pop_all()
        if self._refills:
            self.start(env)
        return ready

    def close(self) -> None:
        self._next = None
        self._stack.close()


@contextmanager
def _following(supervisor: Supervisor, take: Callable[[Output | events.ToolExited], None]) -> Iterator[None]:
    """Read a lingering supervisor's messages in the background, and end it with the block."""

    def follow() -> None:
        with suppress(StageError):
            for message in supervisor.messages():
                if isinstance(message, (Output, events.ToolExited)):
                    with suppress(OSError):  # on a full disk, the service must still not block
                        take(message)

    thread = threading.Thread(target=follow, daemon=True)
    thread.start()
    try:
        yield
    finally:
        supervisor.cancel()
        thread.join(_CLEAN_UP_SECONDS)


def run_tool(
    place: Place,
    argv: list[str],
    env: Mapping[str, str],
    timeout: float,
    *,
    cwd: Path | None = None,
    prepend: Mapping[str, str] | None = None,
    extend: Extensions | None = None,
    on_output: Callable[[bytes], None] | None = None,
    keep_children_for: ExitStack | None = None,
    on_later: Callable[[Output | events.ToolExited], None] | None = None,
) -> ProcessResult:
    """Run a command in a place. What it leaves running ends with it, or with `keep_children_for`.

    Until then, `on_later` is called from another thread with what those processes print, and when one of them ends.
    """
    stdout, stderr, output = bytearray(), bytearray(), bytearray()
    status, how = None, None
    variables = {name: value for name, value in env.items() if value != FREE_PORT}  # only a launch gets one
    with ExitStack() as stack:
        supervisor = (keep_children_for or stack).enter_context(Supervisor(place, variables))
        folder = place.inside(cwd or place.project.root)
        linger = keep_children_for is not None
        supervisor.order(events.RunTool(argv, variables, folder, dict(prepend or {}), timeout, linger, extend or {}))
        for message in supervisor.messages():
            match message:
                case Output(_, data, is_stderr):
                    for kept in (output, stderr if is_stderr else stdout):
                        kept.extend(data)
                        del kept[:-_KEPT_OUTPUT]
                    if on_output:
                        on_output(data)
                case events.ToolExited():
                    status, how = message
                case events.StageProblem():
                    raise StageError(message.message)
                case events.Lingering():
                    if keep_children_for and on_later:
                        keep_children_for.enter_context(_following(supervisor, on_later))
                    break
                case events.Done():
                    break
                case events.Alive():
                    pass
                case _:
                    raise ProtocolError(f"{type(message).__name__} is no part of running a tool")
    return ProcessResult(argv, status, how or "ran out of time", bytes(stdout), bytes(stderr), bytes(output))
