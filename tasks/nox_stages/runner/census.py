"""Puts what a run's processes came across into the form of the record, where ids mean the same in every stage."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from nox_stages.coverage_data import collect
from nox_stages.coverage_data.sources import text_digest
from nox_stages.environments.context import StageContext
from nox_stages.results.record import Census, TestResult, Unmatched, was_executed
from nox_stages.runner.recorder import Recorder
from nox_stages.util import fingerprint
from nox_stages_agent.protocol import registry


def digest_of(root: Path, files: Sequence[str]) -> str:
    return fingerprint.of_value([text_digest(root / name) for name in files])


def of_run(context: StageContext, work: Path, recorder: Recorder, tests: Sequence[TestResult]) -> Census | None:
    """None if pytest did not get through its collection."""
    root, redactor, taken = context.place.project.root.resolve(), context.plan.redactor(), recorder.census

    @cache
    def from_root(path: str) -> str:
        on_host = context.plan.cwd / (context.place.outside(path) or path)
        for candidate in (Path(os.path.normpath(on_host)), on_host.resolve()):
            if candidate.is_relative_to(root):
                return candidate.relative_to(root).as_posix()
        return on_host.as_posix()

    own_pytests = {} if context.plan.stage.runs_commands else recorder.test_processes
    imported, run_by_pytest = set[str](), set[str]()
    for entry in collect.entries(work):
        if os.path.basename(entry) not in own_pytests:
            log = registry.Log(entry)
            is_runner = log.last(registry.COMMAND).endswith(("pytest", "unittest")) and log.all(registry.COMMAND_KEY)
            found = (redactor.text(from_root(path)) for path in log.all(registry.LOADED))
            (run_by_pytest if is_runner else imported).update(path for path in found if not os.path.isabs(path))
    if context.plan.stage.runs_commands:
        return Census(loaded=tuple(sorted(imported | run_by_pytest)))
    if taken is None or (recorder.problems and not any(map(was_executed, tests))):
        return None
    paths = {file: from_root(path) for file, path in taken.files.items()}

    def in_project(test: str) -> str:
        file, separator, names = test.partition("::")
        return redactor.test_id(paths.get(file, file) + separator + names)

    originals = {redactor.test_id(test): original for test, original in taken.renamed.items()}
    if any(file != path for file, path in paths.items()):
        originals = {test.id: test.id for test in tests} | originals
    renamed = {test: in_project(original) for test, original in originals.items()}
    deselected = [in_project(test) for test in taken.deselected]
    not_executed = {*deselected, *(renamed.get(test.id, test.id) for test in tests if not was_executed(test))}
    unmatched = []
    for markers, ids in taken.unmatched if not_executed else ():
        if of_interest := not_executed.intersection(map(in_project, ids)):
            unmatched.append(Unmatched(tuple(markers), tuple(sorted(of_interest))))
    # Only one shard has a result for a file that was skipped whole.
    files = tuple(sorted({redactor.text(path) for file, path in paths.items() if file not in recorder.uncollected}))
    return Census(
        files=files,
        digest=digest_of(root, files),
        # A spawned child imports its test's file only to find its target.
        loaded=tuple(sorted(run_by_pytest | imported.difference(files))),
        marker=taken.marker,
        deselected=tuple(deselected),
        unmatched=tuple(unmatched),
        renamed=renamed,
    )
