"""Reads the logs of a run's processes, and adds up what each launch and each test has used."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field

import msgspec

from nox_stages_agent.protocol import registry

# Programs that libraries ask about the machine as they are imported. They read none of the project's files.
_HARMLESS = frozenset("uname ldconfig lscpu nproc sysctl hostname file which nvidia-smi rocm-smi rocminfo".split())
_LOST = "has a process whose trace is lost"
_KINDS = ("read", "sought", "loaded", "listed", "searched", "written", "made")


class _Segment(msgspec.Struct):
    """See the agent's `runtime/usage.py`."""

    owner: str
    executed: dict[str, list[int | tuple[int, int]]] = {}
    inspected: list[tuple[str, int]] = []  # the file and first line of each function whose code object was read
    read: list[str] = []
    sought: list[str] = []  # to learn whether it exists, or its size
    loaded: list[str] = []  # as a module or a library
    listed: list[str] = []
    searched: list[str] = []  # folders in which Python looked for modules, or pytest for tests
    written: list[str] = []
    made: list[str] = []  # folders
    blind: list[str] = []
    children: list[tuple[str, str]] = []  # the key of its command, and its program
    needs: list[str] = []  # the owners of the shared fixtures that a test uses
    finished: list[str] = []  # the test's file, once the test is over


class _Save(msgspec.Struct):
    segments: list[_Segment]
    is_final: bool


def _decode(text: str) -> _Save:
    """msgspec's own decoder refuses a file name that is not valid text."""
    return msgspec.convert(json.loads(text), _Save)


@dataclass
class Use:
    """By the names that the evidence has for files."""

    lines: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    paths: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # by a name in `_KINDS`

    def add(self, other: "Use") -> None:
        for name, lines in other.lines.items():
            self.lines[name] |= lines
        for kind, names in other.paths.items():
            self.paths[kind] |= names


@dataclass
class LaunchUse:
    """What all processes of one launch have used."""

    total: Use = field(default_factory=Use)
    tests: dict[str, Use] = field(default_factory=lambda: defaultdict(Use))  # by `identity.key_of`
    test_files: dict[str, str] = field(default_factory=dict)  # of the tests that finished
    blind_spots: list[str] = field(default_factory=list)
    commands: set[str] = field(default_factory=set)  # the keys of those that started a traced Python
    coverage: list[str] = field(default_factory=list)  # each save's
    has_ended: bool = True  # false if a pytest was still running when the stage was stopped


class Reader:
    def __init__(self, name_of: Callable[[str], str | None], tests: dict[str, str], ended: Collection[str]) -> None:
        """`name_of` gives None for a path that does not matter. `tests` are keys by id, and `ended` entries' names."""
        self._name_of, self._ended = name_of, ended
        self._keys = {registry.fingerprint(test): key for test, key in tests.items()}

    def _names(self, paths: Iterable[str]) -> set[str]:
        return set(filter(None, map(self._name_of, paths)))

    def _use_of(self, segment: _Segment) -> Use:
        use = Use()
        for path, executed in segment.executed.items():
            if executed and (name := self._name_of(path)):
                for found in executed:
                    use.lines[name].update(
                        line for line in (found if isinstance(found, tuple) else [found]) if line > 0
                    )
        for path, first_line in segment.inspected:
            if name := self._name_of(path):
                use.lines[name].add(-first_line)
        for kind in _KINDS:
            if paths := getattr(segment, kind):
                use.paths[kind] = self._names(paths)
        return use

    def _add_process(self, launch: LaunchUse, entry: str, children: list[tuple[str, str]]) -> None:
        log = registry.Log(entry)
        launch.commands.update(log.all(registry.COMMAND_KEY))
        launch.coverage += log.all(registry.DATA)
        try:
            saves = list(map(_decode, log.all(registry.USED)))
        except (ValueError, msgspec.DecodeError):  # two processes wrote to one log at once
            saves = []
        if log.all(registry.GAP) or not (saves and saves[-1].is_final):
            launch.blind_spots.append(_LOST)
        starter = self._keys.get(log.last(registry.TEST).partition(" ")[0])  # the test that started this child
        fixtures: dict[str, Use] = defaultdict(Use)
        needs = []
        for segment in (segment for save in saves for segment in save.segments):
            use = self._use_of(segment)
            launch.total.add(use)
            launch.blind_spots += segment.blind
            children += segment.children
            kind, _, key = segment.owner.partition(" ")
            if kind == "test":
                launch.tests[key].add(use)
                launch.test_files.update((key, self._name_of(path) or "") for path in segment.finished)
                launch.has_ended &= os.path.basename(entry) in self._ended
                needs += [(key, owner) for owner in segment.needs]
            elif kind == "fixture":
                fixtures[segment.owner].add(use)
            elif starter:
                launch.tests[starter].add(use)
        for key, owner in needs:
            launch.tests[key].add(fixtures[owner])

    def read(self, folder: str) -> LaunchUse:
        launch = LaunchUse()
        children: list[tuple[str, str]] = []
        for entry in registry.entries(folder):
            self._add_process(launch, entry, children)
        if registry.is_incomplete(folder):
            launch.blind_spots.append(_LOST)
        for key, program in children:
            if key not in launch.commands and program.removesuffix(".exe") not in _HARMLESS:
                launch.blind_spots.append(f"starts {program}")
        return launch
