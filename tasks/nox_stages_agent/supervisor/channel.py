"""The socket on which rank parents and pytest reach the supervisor. It is separate from the tests' process group."""

import os
import socket
from collections import deque
from contextlib import suppress
from hmac import compare_digest
from typing import Any

from nox_stages_agent.protocol import launch_files
from nox_stages_agent.protocol.launch_files import ADDRESS_FILE, Address
from nox_stages_agent.protocol.pytest_messages import FromPytest, PytestHello
from nox_stages_agent.protocol.rank_messages import FromParent, LifelineHello, ParentHello
from nox_stages_agent.protocol.wire import ProtocolError, Wire
from nox_stages_agent.supervisor import lifeline
from nox_stages_agent.supervisor.inbox import Inbox, Peer, in_background

LOOPBACK = "127.0.0.1"
Hello = PytestHello | ParentHello | LifelineHello
LaunchMessage = FromPytest | FromParent
_recent_ports: deque[int] = deque(maxlen=256)


def free_port() -> int:
    """Never one that was just given out: a launch that is still running may not have bound it yet."""
    port = 0
    for _ in range(100):
        with socket.socket() as probe:
            probe.bind((LOOPBACK, 0))
            port = probe.getsockname()[1]
        if port not in _recent_ports:
            break
    _recent_ports.append(port)
    return port


class Channel:
    """Posts what its peers send. A peer must first show the launch's token."""

    def __init__(self, inbox: Inbox[LaunchMessage], launch: str, many_hosts: bool) -> None:
        self._inbox = inbox
        self._token = os.urandom(24).hex()
        self._listener = socket.create_server(("" if many_hosts else LOOPBACK, 0), backlog=1024)
        self._connections: dict[socket.socket, str] = {}  # with each one's address
        self.cut_off: set[str] = set()  # the addresses that have stopped answering
        self.addresses: dict[Peer, str] = {}
        hosts = [socket.gethostname()] if many_hosts else [LOOPBACK]
        address = Address(hosts, self._listener.getsockname()[1], self._token)
        launch_files.write(launch, ADDRESS_FILE, address, mode=0o600)
        in_background(self._accept)

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                in_background(self._serve, self._listener.accept()[0])

    def _serve(self, connection: socket.socket) -> None:
        with connection, suppress(OSError):
            connection.settimeout(30)
            wire: Wire[Any, Any] = Wire.over_socket(connection, LaunchMessage | LifelineHello)
            with suppress(ProtocolError):  # a stranger, such as a port scanner, must not fail the stage
                hello = wire.receive(limit=65536)
                if isinstance(hello, Hello) and compare_digest(ascii(hello.token), ascii(self._token)):
                    connection.settimeout(None)
                    self._connections[connection] = self.addresses[wire] = connection.getpeername()[0]
                    if not isinstance(hello, LifelineHello):
                        self._inbox.post(hello, wire)
                        self._inbox.follow(wire)
                    elif lifeline.goes_silent(connection):
                        self._drop_host(self.addresses[wire])
            connection.shutdown(socket.SHUT_RDWR)

    def _drop_host(self, address: str) -> None:
        """Its peers are then `Disconnected`, which ends any wait for them."""
        self.cut_off.add(address)
        _shut_down([connection for connection, its in self._connections.copy().items() if its == address])

    def close(self) -> None:
        _shut_down([self._listener, *self._connections])
        self._listener.close()


def _shut_down(sockets: list[socket.socket]) -> None:
    for sock in sockets:
        with suppress(OSError):
            sock.shutdown(socket.SHUT_RDWR)
