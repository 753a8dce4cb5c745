"""The *store* step. A run's folder is built beside the old one, and the two are swapped."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from nox_stages.coverage_data.union import Damaged, Union
from nox_stages.results import junit, merge, store
from nox_stages.results.record import Measured, Run
from nox_stages.util import files
from nox_stages.util.errors import StageError


def _link(source: Path, target: Path) -> None:
    """The old folder stays whole until the swap. Not every file system has hard links."""
    if source.is_file() and not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(source, target)
        except OSError:
            shutil.copyfile(source, target)


class RunFolder:
    """Use it while the folder is claimed."""

    def __init__(self, path: Path, *, adds_up: bool) -> None:
        self.path = path
        self._swap = path.with_name(f".{path.name}.swap")  # one level down, so that no tool takes a draft for a run
        self.draft, self._old = self._swap / "new", self._swap / "old"
        self._has_begun = False
        if self._old.is_dir() and not path.exists():  # Nox was killed in the middle of a swap
            self._old.rename(path)
        self.earlier = self._read() if adds_up else None

    def _read(self) -> Run | None:
        try:
            earlier = store.read(self.path)
        except StageError:
            return None
        data = self.path / store.DATA
        if earlier.coverage and not (data.is_file() and files.file_digest(data) == earlier.coverage.digest):
            return replace(
                earlier, coverage=None, inputs=replace(earlier.inputs, files_left="")
            )  # so nothing is current
        return earlier

    def begin(self, unfinished: Run) -> None:
        """From now on nothing in the folder can pass for this run's result, and its logs are free for this run's."""
        if self._has_begun:
            return
        self._has_begun = True
        files.remove(self._swap)
        if self.earlier is None:
            (self.path / store.RECORD).unlink(missing_ok=True)
            files.remove(self.path)
        store.write(self.path, unfinished)
        (self.path / store.JUNIT).unlink(missing_ok=True)
        logs = self.path / store.LOGS
        if self.earlier and logs.is_dir():
            aside = logs / merge.logs_of(self.earlier)
            files.remove(aside)
            aside.mkdir(parents=True)
            for log in filter(Path.is_file, list(logs.iterdir())):
                log.rename(aside / log.name)

    def _add_earlier_coverage(self, earlier: Measured, own: Measured) -> Measured:
        sources = earlier.sources | own.sources
        union, kept = Union(), Union()
        try:
            kept.add(self.path / store.DATA)
            union.add(self.draft / store.DATA)
        except Damaged as error:
            raise OSError(f"could not add to the earlier coverage: {error}") from None
        # A file that git ignores may have been generated anew.
        union.absorb(kept, lambda name: name if sources.get(name) == earlier.sources.get(name, "") else None)
        union.write(self.draft / store.DATA)
        plugins = own.plugins or earlier.plugins
        if own.plugins and earlier.plugins:
            plugins = replace(own.plugins, files=earlier.plugins.files | own.plugins.files)
        return replace(
            own,
            plugins=plugins,
            digest=files.file_digest(self.draft / store.DATA),
            branch=union.has_branches,
            sources=sources,
            carried=tuple(sorted({*earlier.carried, *own.carried})),
            masks=earlier.masks | own.masks,
            executed=union.has_executed,
            gaps=tuple(dict.fromkeys([*earlier.gaps, *own.gaps])),
        )

    def _kept_files(self, run: Run) -> list[Path]:
        """Those of the old folder that the record still speaks of."""
        logs = self.path / store.LOGS
        folders = {"", *merge.earlier_logs(run)}
        kept = [log for folder in folders for log in (logs / folder).glob("*")]
        kept += [self.path / store.ARTIFACTS / artifact.path for artifact in run.artifacts]
        if run.coverage:
            kept += [self.path / store.DATA, *(self.path / store.SOURCES / name for name in run.coverage.carried)]
        # The names come from a record, which may have been downloaded.
        return [
            path for path in kept if path.is_relative_to(self.path) and ".." not in path.relative_to(self.path).parts
        ]

    def save(self, run: Run) -> Run:
        """`run` is merged, judged and free of secrets. Its own coverage and artifacts are in the draft."""
        earlier = self.earlier
        kept = earlier.coverage if earlier else None
        if run.coverage is None or run.coverage is kept:
            files.remove(self.draft / store.DATA)  # of a run that was stopped after it had written it
        elif earlier and kept and run.narrowed and merge.is_current(earlier, run):
            run = replace(run, coverage=self._add_earlier_coverage(kept, run.coverage))
        (self.draft / store.LOGS).mkdir(parents=True, exist_ok=True)
        for path in self._kept_files(run):
            _link(path, self.draft / path.relative_to(self.path))
        files.write_atomic(self.draft / store.JUNIT, junit.render(run))
        store.write(self.draft, run)
        self.path.rename(self._old)
        try:
            self.draft.rename(self.path)
        finally:
            if not self.path.exists():
                self._old.rename(self.path)
        with suppress(OSError):
            files.remove(self._swap)
        return run
