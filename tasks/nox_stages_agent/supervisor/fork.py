"""A child that a warm interpreter forks, as `spawners.Child`."""

import os
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import IO

from nox_stages_agent.protocol import forks
from nox_stages_agent.protocol.rank_messages import ColdStart, Exited

assert sys.platform == "linux"


class Fork:
    def __init__(self, request: forks.ForkRequest, on_cold_start: Callable[[ColdStart], None]) -> None:
        self.pid = self.adopter = 0
        self.is_running = True
        self._on_cold_start = on_cold_start
        self._connection = forks.new_socket()
        self._problem = "the warm interpreter ended before it could fork"
        (their_input, our_input), (our_output, their_output) = os.pipe(), os.pipe()
        self.stdin: IO[bytes] | None = open(our_input, "wb")  # noqa: SIM115
        self.stdout: IO[bytes] | None = open(our_output, "rb")  # noqa: SIM115
        self.stderr: IO[bytes] | None = None
        try:
            self._connection.connect(request.preload.address)
            if not forks.peer_of(self._connection)[0]:
                raise OSError("it is in another process namespace")
            forks.send(self._connection, request, [their_input, their_output])
        except OSError as error:
            self._problem = f"the warm interpreter cannot be reached: {error.strerror or error}"
            self._connection.close()
        finally:
            os.close(their_input)
            os.close(their_output)

    def wait(self) -> tuple[int, int] | None:
        try:
            while message := forks.receive(self._connection, forks.FromInterpreter)[0]:
                if isinstance(message, Exited):
                    return message.status, message.peak_memory
                if isinstance(message, forks.Forked):
                    self.adopter, self.pid = message
                else:
                    self._on_cold_start(message)
            if not self.pid:
                self._on_cold_start(ColdStart(self._problem))
            return (-9, 0) if self.pid else None  # it dies with its interpreter
        finally:
            self.is_running = False

    def release(self) -> None:
        self.adopter = 0  # which goes on to serve others
        with suppress(OSError), self._connection:
            self._connection.shutdown(socket.SHUT_RDWR)
