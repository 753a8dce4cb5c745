"""Sends and receives messages: a line of JSON, then the raw bytes of the field `data`, if there is one."""

import json
import socket
import threading
from collections.abc import Callable, Iterator
from functools import cache
from itertools import compress
from operator import ne
from typing import IO, Any, Generic, NoReturn, TypeVar, get_args

In = TypeVar("In")
Out = TypeVar("Out")

_TYPE = "\0"  # the key of a value's type; no variable or test has that name
_NO_DEFAULT = object()
# Bound once, since tests replace the functions of `json`.
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class ProtocolError(Exception):
    """A peer sent something that this end does not know, or not at this point."""


def unexpected(message: NoReturn) -> NoReturn:
    """For the last `case` of a `match`. The type checker refuses the call if a message is left unhandled."""
    raise ProtocolError(f"unexpected message {type(message).__name__}")


@cache
def _defaults(kind: Any) -> tuple[object, ...]:
    return tuple(kind._field_defaults.get(name, _NO_DEFAULT) for name in kind._fields)


def _plain(value: Any) -> Any:
    kind: Any = type(value)
    if not hasattr(kind, "_fields"):
        return [_plain(item) if isinstance(item, (list, tuple)) else item for item in value]
    fields = {_TYPE: kind.__name__}
    # Most fields have their defaults, which are left out. No line of Python runs for those, as the tracer slows each.
    for name, item in compress(zip(kind._fields, value, strict=True), map(ne, value, _defaults(kind))):
        fields[name] = _plain(item) if isinstance(item, (list, tuple)) else item
    return fields


def _types_in(annotation: Any) -> Iterator[type]:
    if hasattr(annotation, "_fields"):
        yield annotation
    for inner in getattr(annotation, "__annotations__", {}).values() if hasattr(annotation, "_fields") else ():
        yield from _types_in(inner)
    for inner in get_args(annotation):
        yield from _types_in(inner)


def encode(value: object) -> str:
    return _to_json(_plain(value) if isinstance(value, (list, tuple)) else value)


class Decoder(Generic[In]):
    def __init__(self, expected: Any) -> None:
        """`expected` is a message type, or a union of them."""
        self._expected = get_args(expected) or expected
        self._types = {kind.__name__: kind for kind in _types_in(expected)}
        self._from_json = json.JSONDecoder(object_hook=self._typed).decode

    def _typed(self, fields: dict[str, Any]) -> object:
        name = fields.pop(_TYPE, None)
        if name is None:
            return fields
        if name not in self._types:
            raise ProtocolError(f"unknown message {name!r:.80}")
        return self._types[name](**fields)

    def __call__(self, text: str) -> In:
        try:
            value: In = self._from_json(text)
        except (ValueError, TypeError, RecursionError) as error:
            raise ProtocolError(f"malformed message ({error})") from None
        if not isinstance(value, self._expected):
            raise ProtocolError(f"unexpected message {type(value).__name__}")
        return value


class Wire(Generic[In, Out]):
    def __init__(self, reader: IO[bytes], write: Callable[[bytes], object], expected: Any) -> None:
        self._reader = reader
        self._write = write
        self._sending = threading.Lock()
        self._decode: Decoder[In] = Decoder(expected)

    @classmethod
    def over_socket(cls, connection: socket.socket, expected: Any) -> "Wire[In, Out]":
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return cls(connection.makefile("rb"), connection.sendall, expected)

    def send(self, message: Out, write: Callable[[bytes], object] | None = None) -> None:
        """`write` replaces the wire's own. A peer that has gone is noticed by whoever reads from it."""
        fields, data = _plain(message), b""
        if "data" in fields:
            data, fields["data"] = fields["data"], len(fields["data"])
        try:
            with self._sending:
                (write or self._write)(_to_json(fields).encode() + b"\n" + data)
        except (OSError, ValueError):
            pass

    def receive(self, limit: int = -1) -> In | None:
        """The next message, or None once the peer has gone. `limit` is the most bytes that it may have."""
        try:
            line = self._reader.readline(limit)
            if not line.endswith(b"\n"):
                return None
            message: Any = self._decode(line.decode(errors="replace"))
            if "data" in message._fields:
                size = message.data
                if not isinstance(size, int) or size < 0 or 0 <= limit < size:
                    raise ProtocolError(f"malformed message {type(message).__name__}")
                message = message._replace(data=self._reader.read(size))
                if len(message.data) < size:
                    return None
        except (OSError, ValueError):  # the connection was reset, or closed by another thread
            return None
        result: In = message
        return result


def connect(hosts: list[str], port: int) -> socket.socket:
    """Reach the supervisor at the first of its addresses that answers."""
    problem = OSError("no address to try")
    for host in hosts:
        try:
            connection = socket.create_connection((host, port), timeout=15)
        except OSError as error:
            problem = error
        else:
            # From here on the supervisor enforces the time limits, and its end closes the connection.
            connection.settimeout(None)
            return connection
    raise problem
