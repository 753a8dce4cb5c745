"""The dependency record of one run id. A missing, damaged or foreign one only costs a full run."""

import hashlib
import zlib
from array import array
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Literal

import msgspec

from nox_stages.util import files
from nox_stages.util.errors import StageError
from nox_stages.util.fingerprint import Fingerprint

FORMAT = 1
SHARED = 0  # the context on which every test depends
IN_PLACE = "@"  # begins the name of a file that only the stage's place can see
_MAGIC = b"nox-stages dependencies "
_MAX_SIZE = 1000 * files.MEGABYTE

# Sets of lines, or of arcs, each with the contexts that ran just those.
Executed = list[tuple[bytes, list[int]]]
_EXECUTED = msgspec.msgpack.Decoder(Executed)
_NOTHING = msgspec.Raw(msgspec.msgpack.encode([]))


class Everything(Exception):
    """Every test has to run. The message says why."""


class File(msgspec.Struct, omit_defaults=True):
    fingerprint: Fingerprint | None = None  # None if it did not exist
    packed_text: bytes | None = None  # of Python that ran, unless it contains a secret
    packed_executed: msgspec.Raw = _NOTHING  # decoded on demand, since an edit concerns few files
    is_loaded: bool = False  # as a module, a script or a library
    is_measured: bool = False
    is_lazy: bool = False  # a test imported it, and later ones used that import
    readers: list[tuple[int, str, int]] = []  # each context, and the project's file and line that asked for it
    source_readers: list[int] = []  # those that read it as `inspect.getsource` does

    @property
    def executed(self) -> Executed:
        return _EXECUTED.decode(self.packed_executed)

    @property
    def text(self) -> bytes | None:
        return None if self.packed_text is None else zlib.decompress(self.packed_text)


class Test(msgspec.Struct, array_like=True, gc=False):
    """One that passed."""

    id: str
    outcome: Literal["passed", "xpassed"]
    duration: float
    parameters: str
    file: str
    contexts: list[int]
    properties: tuple[tuple[str, str], ...] = ()


class Dependencies(msgspec.Struct, kw_only=True):
    conditions: dict[str, str]
    branch: bool = False  # whether `Executed` holds arcs
    files: dict[str, File] = {}  # by the path from the project's folder, or else the absolute one
    tests: dict[str, Test] = {}  # by `identity.key_of`
    listings: dict[str, tuple[str, list[int]]] = {}  # for each folder, a digest of its names, and who listed it
    opaque: dict[int, str] = {}  # the contexts that may depend on anything, and why
    consumers: list[int] = []  # those that read a file which another wrote
    fixtures: list[str] = []  # the names of those that tests share
    reported: dict[str, str] | None = None  # the files in the run's coverage, each with the plugin that traces it
    is_complete: bool = False  # whether `tests` are all that the stage has
    failed: list[str] = []  # the ids of those among `tests` that have failed since
    failed_as_a_whole: bool = False  # whether a run has since
    gaps: tuple[str, ...] = ()  # in the run's coverage
    cut: str = ""  # of a shard
    next_context: int = SHARED + 1


def pack(found: Iterable[int | tuple[int, int]]) -> bytes:
    return array("i", chain.from_iterable(one if isinstance(one, tuple) else (one,) for one in sorted(found))).tobytes()


def numbers(packed: bytes) -> "array[int]":
    """Lines, or the two ends of each arc. A negative one is the entry to or exit from the code at that line."""
    return array("i", packed)


def unpack(packed: bytes, *, branch: bool) -> Iterable[int | tuple[int, int]]:
    found = numbers(packed)
    return zip(found[::2], found[1::2], strict=True) if branch else found


def pack_executed(executed: Executed) -> msgspec.Raw:
    return msgspec.Raw(msgspec.msgpack.encode(executed))


def read(path: Path) -> Dependencies:
    if not path.is_file():
        raise Everything("nothing has been recorded yet")
    try:
        heading, _, data = files.read_bytes(path, _MAX_SIZE).partition(b"\n")
        version, _, digest = heading.removeprefix(_MAGIC).partition(b" ")
        if heading.startswith(_MAGIC) and version != b"%d" % FORMAT:
            raise Everything("the record is in another release's format")
        if digest == hashlib.sha256(data).hexdigest().encode():
            return msgspec.msgpack.decode(data, type=Dependencies)
    except (StageError, msgspec.DecodeError):
        pass
    raise Everything("the record is damaged")


def write(path: Path, dependencies: Dependencies) -> None:
    data = msgspec.msgpack.encode(dependencies)
    files.write_atomic(path, b"%b%d %b\n%b" % (_MAGIC, FORMAT, hashlib.sha256(data).hexdigest().encode(), data))
