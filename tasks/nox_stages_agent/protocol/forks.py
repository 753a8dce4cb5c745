"""Between whoever wants a preloaded pytest, the pool, and a warm interpreter, in packets over Unix sockets.

A supervisor or a rank's parent sends the pool a `ForkRequest`, with the process's input and output. The pool passes
them and the connection on to that rank's interpreter, which answers `Forked` and later `Exited`, or `ColdStart` at any
point. When the connection closes, the interpreter ends the process and all below it.
"""

import socket
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from nox_stages_agent.protocol.job import JOB_VARIABLE, SEED_VARIABLE, Preload
from nox_stages_agent.protocol.rank_messages import ColdStart, Exited
from nox_stages_agent.protocol.wire import Decoder, encode

assert sys.platform == "linux"

# These differ between launches, so only a fork gets them. Any other difference takes a new interpreter.
PER_LAUNCH = (JOB_VARIABLE, SEED_VARIABLE, "MASTER_PORT")
LAUNCH_FILE = "launch"  # in an interpreter's folder: the folder of the launch that its fork belongs to
_LONGEST = 1 << 20


class ForkRequest(NamedTuple):
    rank: int
    argv: list[str]
    env: dict[str, str]
    cwd: str
    preload: Preload


class Forked(NamedTuple):
    interpreter: int  # its id; it adopts the fork's orphans
    pid: int


FromInterpreter = Forked | Exited | ColdStart


def new_socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def send(connection: socket.socket, message: ForkRequest | FromInterpreter, descriptors: Sequence[int] = ()) -> None:
    socket.send_fds(connection, [encode(message).encode()], descriptors)


def receive(connection: socket.socket, expected: Any) -> tuple[Any, list[int]]:
    """A message and its descriptors. The message is None once the peer has gone."""
    try:
        data, descriptors, _, _ = socket.recv_fds(connection, _LONGEST, 3)
    except OSError:
        return None, []
    return Decoder[Any](expected)(data.decode()) if data else None, descriptors


def peer_of(connection: socket.socket) -> tuple[int, int]:
    """Its process id, which is 0 in another namespace, and its user id."""
    pid, uid, _ = memoryview(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)).cast("I")
    return pid, uid
