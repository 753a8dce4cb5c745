"""What the runs of one id have used. It is a cache: a missing, damaged or foreign one only costs a full run."""

import hashlib
import os
import zlib
from array import array
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from nox_stages.results.record import Outcome, TestResult
from nox_stages.util import files
from nox_stages.util.errors import StageError

FORMAT = 2
IN_PLACE = "@"  # begins the name of a file that only the stage's place can see
_MAGIC = b"nox-stages dependencies "
_MAX_SIZE = 1000 * files.MEGABYTE

# Each process and each test has a number, and is called a user of the files that it depends on.
User = int
# Sets of lines, each with the users that ran just those. A negative one begins a function whose code object was read.
Lines = list[tuple[bytes, list[User]]]
_LINES = msgspec.msgpack.Decoder(Lines)


class NoEvidence(Exception):
    """The message says why."""


def pack_lines(lines: Lines) -> msgspec.Raw:
    return msgspec.Raw(msgspec.msgpack.encode(lines))


class File(msgspec.Struct, frozen=True, omit_defaults=True):
    digest: str | None = None  # None if it does not exist
    packed_text: bytes | None = None  # of Python that ran, unless it holds a secret
    packed_lines: msgspec.Raw = pack_lines([])  # decoded on demand, since an edit concerns few files
    readers: list[User] = []  # those that depend on all of it
    seekers: list[User] = []  # those that looked for it. That does not tell who reads it.

    @property
    def lines(self) -> Lines:
        return _LINES.decode(self.packed_lines)

    @property
    def text(self) -> bytes | None:
        return None if self.packed_text is None else zlib.decompress(self.packed_text)


class Coverage(msgspec.Struct, frozen=True):
    branch: bool = False
    executed: dict[str, dict[str, bytes]] = {}  # by file and context: lines, or the two ends of each arc
    tracers: dict[str, str] = {}  # each measured file, and the plugin that traces it, if any
    gaps: tuple[str, ...] = ()


class Process(msgspec.Struct, frozen=True, kw_only=True):
    """One in which nothing failed."""

    user: User
    key: str  # see `identity.key_of_unit`
    results: tuple[TestResult, ...]
    collects: bool = False  # it searched the whole stage for tests
    blind_spot: str = ""  # what it does that cannot be observed
    has_compiled_code: bool = False  # of the project's: its calls of Python are seen, and the files it opens are not
    coverage: Coverage = Coverage()


class Test(msgspec.Struct, frozen=True, array_like=True, gc=False):
    user: User
    id: str
    outcome: Outcome
    duration: float
    file: str
    parameters: str
    why_due: str = ""  # why `--stage-quick` still has to run it


class Evidence(msgspec.Struct, frozen=True, kw_only=True):
    inputs: dict[str, str]
    build: str = ""  # a digest of what an editable install was built from
    files: dict[str, File] = {}  # by the path from the project's folder, or else the absolute one
    listings: dict[str, tuple[str, list[User]]] = {}  # for each folder, a digest of its names, and who listed it
    outputs: frozenset[str] = frozenset()  # the files that tests wrote, and the folders that they made
    processes: list[Process] = []
    tests: dict[str, Test] = {}  # by `identity.key_of`
    is_complete: bool = False  # whether `processes` are those of a whole run that passed
    cut: str = ""  # of a shard
    next_user: User = 0


def is_within(name: str, outputs: frozenset[str] | set[str]) -> bool:
    """Whether it is one of these names, or lies below one."""
    name = name.rstrip("/")
    while name and name not in outputs:
        name = name.rpartition("/")[0]
    return bool(name)


def pack(numbers: Iterable[int]) -> bytes:
    return array("i", numbers).tobytes()


def unpack(packed: bytes) -> "array[int]":
    return array("i", packed)


def _with_names(evidence: Evidence, rename: Callable[[str], str]) -> Evidence:
    return replace(
        evidence,
        files={rename(name): file for name, file in evidence.files.items()},
        listings={rename(name): listing for name, listing in evidence.listings.items()},
        outputs=frozenset(map(rename, evidence.outputs)),
    )


def _stored_name(name: str) -> str:
    """A file's name need not be valid text, which MessagePack wants. So its bytes are stored, a character for each."""
    return os.fsencode(name).decode("latin-1")


def read(path: Path) -> Evidence:
    if not path.is_file():
        raise NoEvidence("nothing has been recorded yet")
    try:
        heading, _, data = files.read_bytes(path, _MAX_SIZE).partition(b"\n")
        version, _, digest = heading.removeprefix(_MAGIC).partition(b" ")
        if heading.startswith(_MAGIC) and version != b"%d" % FORMAT:
            raise NoEvidence("the record is in another release's format")
        if digest == hashlib.sha256(data).hexdigest().encode():
            stored = msgspec.msgpack.decode(data, type=Evidence)
            return _with_names(stored, lambda name: os.fsdecode(name.encode("latin-1")))
    except (StageError, msgspec.DecodeError):
        pass
    raise NoEvidence("the record is damaged")


def read_files(paths: Iterable[Path]) -> set[str]:
    """The files that these records' tests have used, and did not write."""
    names: set[str] = set()
    for path in paths:
        with suppress(NoEvidence):
            known = read(path)
            used = (name for name, file in known.files.items() if file.readers or file.seekers or file.packed_text)
            names.update(name for name in used if not is_within(name, known.outputs))
    return names


def write(path: Path, evidence: Evidence) -> None:
    data = msgspec.msgpack.encode(_with_names(evidence, _stored_name))
    files.write_atomic(path, b"%b%d %b\n%b" % (_MAGIC, FORMAT, hashlib.sha256(data).hexdigest().encode(), data))
