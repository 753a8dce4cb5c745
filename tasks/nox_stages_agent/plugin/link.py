"""A pytest process's connection to the supervisor."""

import os
import socket
from contextlib import suppress
from os import getpid  # bound once, since tests replace it
from typing import NoReturn, TypeVar

from nox_stages_agent.protocol import launch_files
from nox_stages_agent.protocol.job import SUPERVISOR_VARIABLE
from nox_stages_agent.protocol.pytest_messages import Decision, FromPytest, NotInStage, Refused, ToPytest
from nox_stages_agent.protocol.wire import ProtocolError, Wire, connect

Answer = TypeVar("Answer", bound=ToPytest)


class SupervisorLink:
    def __init__(self, launch: str) -> None:
        address = launch_files.read(launch, launch_files.ADDRESS_FILE, launch_files.Address)
        reached = os.environ.get(SUPERVISOR_VARIABLE)  # where this rank's parent found it
        self._connection = connect([reached] if reached else address.hosts, address.port)
        self._wire: Wire[ToPytest, FromPytest] = Wire.over_socket(self._connection, ToPytest)
        self.token = address.token
        self.rank = int(os.environ.get("RANK", "0")) if reached else 0
        self.pid = getpid()

    def drop(self) -> None:
        """A forked child would hold the connection open, and hide this process's death."""
        with suppress(OSError):
            os.close(self._connection.detach())

    @property
    def is_forked(self) -> bool:
        return getpid() != self.pid

    def send(self, message: FromPytest, *, more_soon: bool = False) -> None:
        """With `more_soon`, Linux holds the message for the next, so that the supervisor wakes once for both.

        It still goes after 0.2 s, or when this process dies.
        """
        if not self.is_forked:
            self._wire.send(message, self._send_held if more_soon else None)

    def _send_held(self, data: bytes) -> None:
        self._connection.sendall(data, getattr(socket, "MSG_MORE", 0))

    def ask(self, message: FromPytest, kind: type[Answer]) -> Answer:
        self.send(message)
        answer = None if self.is_forked else self._wire.receive()
        if answer is None:  # the supervisor has gone, so nothing more would be recorded
            os._exit(1)
        if not isinstance(answer, kind):
            raise ProtocolError(f"{type(answer).__name__} does not answer {type(message).__name__}")
        return answer

    def give_up(self, message: Refused | NotInStage) -> NoReturn:
        """Wait for the supervisor to end this process."""
        self.ask(message, Decision)
        os._exit(1)
