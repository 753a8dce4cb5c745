"""Checks which stored runs are valid, and says how to fix the others."""

import re
from functools import cache, cached_property
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from nox_stages.coverage_data import additions
from nox_stages.coverage_data.sources import ARCHIVE, stored_copy, text_digest
from nox_stages.plan.run_id import RunId, stage_of_folder
from nox_stages.project import tree
from nox_stages.project.project import Project
from nox_stages.results import record, store
from nox_stages.results.record import Measured, Run
from nox_stages.util import files, fingerprint
from nox_stages.util.errors import StageError
from nox_stages.util.text import plural, short_list


class StoredRun(msgspec.Struct, frozen=True):
    folder: Path
    run: Run


class RunProblem(msgspec.Struct, frozen=True):
    kind: Literal["damaged", "unfinished", "stale", "incomplete"]
    folder: str
    text: str


class Inspection(msgspec.Struct, frozen=True):
    """The runs whose record can be read, those of them whose data is valid, and the problems found."""

    readable: list[StoredRun]
    valid: list[StoredRun]
    problems: list[RunProblem]
    obsolete: list[StoredRun] = []  # of variants that the settings no longer have; they count for nothing

    @property
    def measured(self) -> list[StoredRun]:
        """The valid runs that have data for any file. A run whose only process crashed has none."""
        return [stored for stored in self.valid if stored.run.coverage and stored.run.coverage.sources]


def _in_stage_order(project: Project) -> list[Path]:
    position = {name: number for number, name in enumerate(project.settings.stages)}
    return sorted(
        store.run_folders(project), key=lambda folder: position.get(stage_of_folder(folder.name), len(position))
    )


class _Checkout:
    """Tells how this checkout differs from what a run measured.

    A CI job's files may differ from its commit's: its build rewrites some, an archive has substitutions, or it has
    other submodules. So for such a run of this very commit, only what was edited here counts as a change.
    """

    def __init__(self, project: Project) -> None:
        self._project = project
        self._digest_of = cache(lambda name, masks: text_digest(project.root / name, masks))

    @cached_property
    def _commit(self) -> str | None:
        return tree.commit(self._project.root)

    @cached_property
    def _uncommitted(self) -> set[str] | None:
        root = self._project.root
        edited = tree.git(root, "diff", "-z", "--name-only", "--no-renames", "--relative", "HEAD", "--")
        untracked = tree.git(root, "ls-files", "-z", "--others", "--exclude-standard")
        return None if edited is None or untracked is None else set((edited + untracked).split("\0"))

    def _owed_to_the_job(self, stored: StoredRun, names: list[str]) -> set[str]:
        if not (names and (stored.folder / ARCHIVE).is_file() and self._commit):
            return set()
        if stored.run.inputs.commit != self._commit or self._uncommitted is None:
            return set()
        return set(names) - self._uncommitted

    def changed(self, measured: Measured) -> list[str]:
        carried = set(measured.carried)
        recorded = {name: digest for name, digest in measured.sources.items() if name not in carried}
        now = {name: self._digest_of(name, measured.masks.get(name, ())) for name in recorded}
        return list(fingerprint.changed(recorded, now))

    def with_the_jobs_files(self, stored: StoredRun) -> StoredRun:
        """The run, with those files counted as carried that only its job had in that form."""
        measured = stored.run.coverage
        if not measured:
            return stored
        differing = self._owed_to_the_job(stored, self.changed(measured))
        copied = [name for name in sorted(differing) if _has_copy(stored, measured, name)]
        measured = replace(measured, carried=(*measured.carried, *copied))
        return StoredRun(stored.folder, replace(stored.run, coverage=measured)) if copied else stored

    def really_added(self, stored: StoredRun, names: list[str]) -> list[str]:
        return sorted(set(names) - self._owed_to_the_job(stored, names))


def _has_copy(stored: StoredRun, measured: Measured, name: str) -> bool:
    if re.search(r"^[/\\]|:|(^|[/\\])\.\.([/\\]|$)", name):  # it would lead out of the folder
        return False
    copy = stored_copy(stored.folder, name)
    return copy is not None and files.digest(copy) == measured.sources.get(name)


def inspect(project: Project) -> Inspection:
    checkout = _Checkout(project)
    readable, intact, problems, obsolete = [], [], [], []
    folder_of_run: dict[str, str] = {}
    for folder in _in_stage_order(project):
        try:
            stored = StoredRun(folder, store.read(folder))
        except StageError as error:
            problems.append(_unreadable(project, folder, error))
            continue
        if not store.is_described(project, stored.run):
            obsolete.append(stored)
            continue
        if (first_folder := folder_of_run.setdefault(stored.run.id, folder.name)) != folder.name:
            text = (
                f"{folder.name} and {first_folder} both contain the run {stored.run.id}. "
                "Delete one, or give each job its own `--stage-label`."
            )
            problems.append(RunProblem("damaged", folder.name, text))
            continue
        readable.append(stored)
        stored = checkout.with_the_jobs_files(stored)
        if defect := _check_run(stored, checkout):
            problems.append(_run_problem(project, stored, *defect))
        else:
            intact.append(stored)
    counted = {name for stored in intact if stored.run.coverage for name in stored.run.coverage.sources}
    added_since, valid = additions.finder(project, counted), []
    for stored in intact:
        if added := checkout.really_added(stored, added_since(stored.run)):
            what = f"{short_list(added)} {'were' if added[1:] else 'was'} added after this run"
            problems.append(_run_problem(project, stored, "stale", what))
        else:
            valid.append(stored)
    return Inspection(readable, valid, problems + _shard_problems([stored.run for stored in readable]), obsolete)


def _run_problem(
    project: Project, stored: StoredRun, kind: Literal["damaged", "unfinished", "stale"], what: str
) -> RunProblem:
    folder, step = stored.folder, f"Run `{store.command_to_repeat(stored.run)}` again, or delete"
    return RunProblem(kind, folder.name, f"{folder.name} is {kind}: {what}. {step} {files.display_path(folder)}.")


def _unreadable(project: Project, folder: Path, error: StageError) -> RunProblem:
    stage = stage_of_folder(folder.name)
    if nested := next(
        folder.glob(f"*/**/{store.RECORD}"), None
    ):  # an artifact that was unpacked with its parent folders
        step = f"Move {files.display_path(nested.parent)} up into runs/, and delete"
    elif stage in project.settings.stages:
        step = f"Run `nox -s {stage}` again, or delete"
    else:
        step = "Delete"
    return RunProblem(
        "damaged", folder.name, f"{folder.name} cannot be read: {error}. {step} {files.display_path(folder)}."
    )


def _check_run(stored: StoredRun, checkout: _Checkout) -> tuple[Literal["damaged", "unfinished", "stale"], str] | None:
    run, measured = stored.run, stored.run.coverage
    if not run.finished:
        return "unfinished", run.reason.partition("\n")[0].rstrip(".")
    if measured is None:
        return ("damaged", "its record has no coverage data") if run.measures else None
    data = stored.folder / store.DATA
    if not data.is_file() or files.file_digest(data) != measured.digest:
        return "damaged", f"its {store.DATA} is {'not the one that the run wrote' if data.is_file() else 'missing'}"
    if measured.lost:
        return "unfinished", f"coverage is missing from {short_list(measured.lost)}"
    for name in measured.carried:
        if not _has_copy(stored, measured, name):
            return "damaged", f"its copy of {name} is missing or changed"
    if edited := checkout.changed(measured):
        return "stale", f"{short_list(edited)} changed after this run"
    return None


def shard_sets(runs: list[Run]) -> list[list[Run]]:
    """Group the shards that together make up one run."""
    sets: dict[tuple[RunId, int], list[Run]] = {}
    for run in runs:
        if run.inputs.shard and run.id_parts:
            sets.setdefault((run.id_parts.whole, run.inputs.shard[1]), []).append(run)
    return list(sets.values())


def _shard_problems(runs: list[Run]) -> list[RunProblem]:
    return [
        RunProblem("incomplete", shards[0].id, text) for shards in shard_sets(runs) if (text := _check_shards(shards))
    ]


def _check_shards(shards: list[Run]) -> str | None:
    first = shards[0]
    assert first.inputs.shard
    count, label = first.inputs.shard[1], first.inputs.label
    name = f"{first.session} on {label}" if label else first.session
    unsharded = f"`{store.command_for(first.session, label=label)}`"
    present = {run.inputs.shard for run in shards}
    if absent := [(index, count) for index in range(1, count + 1) if (index, count) not in present]:
        command = store.command_for(first.session, shard=absent[0], label=label)
        names = short_list([f"{index}/{count}" for index, _ in absent], 8)
        return (
            f"{name} is missing shard {names} (present: {short_list([run.id for run in shards])}). "
            f"Run `{command}`, or all of it with {unsharded}."
        )
    ran = [run for run in shards if run.finished and run.status != "skipped"]
    commits = {run.inputs.source_commit[:12] for run in ran if run.inputs.source_commit}
    if len(commits) > 1:
        return (
            f"the shards of {name} took their tests from different commits of `source.branch` "
            f"({short_list(sorted(commits))}). Run them all again, or run {unsharded}."
        )
    if len({run.cut for run in ran if run.cut}) > 1:
        return (
            f"the shards of {name} ({short_list([run.id for run in shards])}) were split from different test "
            "lists or durations, so tests may be missing. "
            f"Run them all from one checkout and with the same arguments, or run {unsharded}."
        )
    if len(ran) == len(shards) and all(run.status == "passed" for run in ran):
        executed = sum(record.executed(run.tests) for run in ran)
        required = min(1, first.min_tests) if any(run.narrowed for run in ran) else first.min_tests
        if executed < required:
            return (
                f"the shards of {name} executed {plural(executed, 'test')} in all, and `min-tests` is {required}. "
                f"Find out why with {unsharded}."
            )
        has_data = any(run.coverage and run.coverage.executed for run in ran)
        if executed and first.measures and not first.narrowed and not has_data:
            return (
                f"the shards of {name} measured no file. "
                f"Name the code under test in `report.source`, and run {unsharded}."
            )
    return None
