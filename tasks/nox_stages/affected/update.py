"""Makes the next dependency record from what is reused of the last, and from a run's traces."""

import zlib
from array import array
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path

from msgspec.structs import replace

from nox_stages.affected import store, watched
from nox_stages.affected.edits import Edit
from nox_stages.affected.store import SHARED, Dependencies, Executed, File, Test
from nox_stages.affected.traces import Traces
from nox_stages.util import files
from nox_stages.util.fingerprint import Fingerprint
from nox_stages_agent.redact import Redactor

_UNKNOWN = Fingerprint(0, 0, "changed during the run")


def reused_part(
    recorded: Dependencies, tests: dict[str, Test], edits: Mapping[str, Edit], *, with_shared: bool
) -> Dependencies:
    """What these tests depend on, with its lines moved. A run that starts pytest records the shared context anew."""
    live = {context for test in tests.values() for context in test.contexts} | ({SHARED} if with_shared else set())

    def kept(contexts: list[int]) -> list[int]:
        return [context for context in contexts if context in live]

    def reused_file(name: str, file: File) -> File:
        executed: Executed = [(packed, who) for packed, contexts in file.executed if (who := kept(contexts))]
        if edit := edits.get(name):
            executed = [
                (array("i", edit.moved(store.numbers(packed), branch=recorded.branch) or ()).tobytes(), who)
                for packed, who in executed
            ]
        readers = [
            (context, asker, edits[asker].lines.get(line, 0) if asker in edits else line)
            for context, asker, line in file.readers
            if context in live
        ]
        return replace(
            file,
            packed_executed=store.pack_executed(executed),
            is_loaded=file.is_loaded and (bool(executed) or (bool(tests) and not file.executed)),
            is_lazy=file.is_lazy and bool(executed),
            readers=readers,
            source_readers=kept(file.source_readers),
        )

    return replace(
        recorded,
        files={name: reused_file(name, file) for name, file in recorded.files.items()},
        tests=tests,
        failed=[],
        listings={
            folder: (digest, who) for folder, (digest, contexts) in recorded.listings.items() if (who := kept(contexts))
        },
        opaque={context: why for context, why in recorded.opaque.items() if context in live},
        consumers=kept(recorded.consumers),
    )


def add_traces(record: Dependencies, traces: Traces, root: Path) -> None:
    found: dict[str, File] = defaultdict(File, record.files)
    for name, by_lines in traces.executed.items():
        merged = defaultdict(list, found[name].executed)
        for packed, contexts in by_lines.items():
            merged[packed] += set(contexts)
        found[name].packed_executed = store.pack_executed(list(merged.items()))
        found[name].is_measured = name not in traces.unmeasured
    for name in traces.loaded | traces.executed.keys():
        found[name].is_loaded = True
        found[name].is_lazy |= name in traces.lazy
    for name, readers in traces.readers.items():
        found[name].readers = [*found[name].readers, *readers]
    for name, who in traces.source_readers.items():
        found[name].source_readers = [*found[name].source_readers, *who]
    for folder, who in traces.listers.items():
        record.listings[folder] = (
            watched.listing_digest(root / folder),
            [*record.listings.get(folder, ("", []))[1], *who],
        )
    record.files = dict(found)
    record.opaque |= traces.opaque
    record.fixtures = sorted({*record.fixtures, *traces.fixtures})
    record.branch = record.branch if traces.branch is None else traces.branch
    record.next_context = traces.new_context()


class FileStates:
    """Decides which state of each file the results belong to: that at the run's start, or at its end."""

    def __init__(
        self, root: Path, at_start: Mapping[str, Fingerprint], own: Collection[str], redactor: Redactor
    ) -> None:
        self._root, self._at_start, self._own, self._redactor = root, at_start, own, redactor

    def _text(self, name: str, state: Fingerprint) -> bytes | None:
        try:
            text = (self._root / name).read_bytes()
        except OSError:
            return None
        secrets = (one.encode(errors="surrogateescape") for one in self._redactor.spellings)
        return (
            zlib.compress(text, 1)
            if files.digest(text) == watched.content_digest(state) and not any(one in text for one in secrets)
            else None
        )

    def apply(self, record: Dependencies, names: Collection[str], writers: Mapping[str, set[int]]) -> None:
        """`names` are the project's files as they are now."""
        used = {name for name, file in record.files.items() if file.is_loaded or file.readers or file.source_readers}
        at_end = watched.fingerprints(self._root, {*names, *used, *self._own}, self._at_start)
        earlier, record.files = record.files, {}
        for name in {*at_end, *used, *self._own}:
            file = earlier.get(name) or File()
            before, state = self._at_start.get(name), at_end.get(name)
            if before != state and (name in self._at_start or name in writers or name in names):
                # It cannot be told who wrote a file from C.
                who = writers.get(name, set())
                record.consumers += {context for context, _, _ in file.readers if who != {context}} - {SHARED}
            if (
                (before and before.digest) != (state and state.digest)
                and name not in writers
                and (name in self._own or (name.endswith(".py") and name in names))
            ):
                state = _UNKNOWN if before else None  # someone edited it meanwhile
            elif before and state and before.digest != state.digest and file.readers:
                state = before
            if not (state and file.is_loaded and name.endswith(".py")) or Path(name).is_absolute():
                file.packed_text = None
            elif file.packed_text is None or not file.fingerprint or file.fingerprint.digest != state.digest:
                file.packed_text = self._text(name, state)
            file.fingerprint = state
            if state or name in used:
                record.files[name] = file
