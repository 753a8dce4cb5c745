"""Which tests have to run, and why."""

from collections.abc import Collection, Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace

from nox_stages.affected.changes import Changes
from nox_stages.affected.edits import Edit
from nox_stages.affected.store import Dependencies, Everything
from nox_stages.results.record import Run
from nox_stages.util import fingerprint
from nox_stages.util.fingerprint import Fingerprint
from nox_stages.util.text import short_list
from nox_stages_agent.protocol.outcomes import BAD


class Choice(msgspec.Struct, frozen=True):
    everything: str | None = None  # why every test runs, if it does
    due: dict[str, str] = {}  # the recorded tests that run, by key, each with the reason
    unaffected: list[str] = []
    edits: dict[str, Edit] = {}
    changed: list[str] = []
    keeps_order: bool = False
    needs_no_process: bool = False


def with_failures(recorded: Dependencies, run: Run | None) -> Dependencies:
    """The record, with what has failed in a later run of the stage. The same object if that is nothing new."""
    if run is None:
        return recorded
    failed = {test.id for test in run.tests if test.outcome in (*BAD, "flaky")}
    as_a_whole = bool(run.finished and run.problems and (run.completed or not run.narrowed))
    updated = replace(
        recorded,
        failed=sorted({*recorded.failed, *(test.id for test in recorded.tests.values() if test.id in failed)}),
        failed_as_a_whole=recorded.failed_as_a_whole or as_a_whole,
        is_complete=recorded.is_complete and not failed,
    )
    return recorded if updated == recorded else updated


def choose(
    root: Path,
    recorded: Dependencies,
    now: Mapping[str, Fingerprint],
    conditions: Mapping[str, str],
    *,
    sees_all_python: bool,
    ignored_conditions: Collection[str] = (),
) -> Choice:
    try:
        if different := [
            name for name in fingerprint.changed(recorded.conditions, conditions) if name not in ignored_conditions
        ]:
            raise Everything(f"{short_list(different)} changed")
        if recorded.failed_as_a_whole:
            raise Everything("an earlier run failed as a whole")
        changes = Changes(root, recorded, now, sees_all_python=sees_all_python)
    except Everything as reason:
        return Choice(str(reason))
    except RecursionError:
        return Choice("some code is nested too deeply to be compared")
    impact, due, failed = changes.impact, {}, set(recorded.failed)
    for key, test in recorded.tests.items():
        if test.id in failed:
            due[key] = "it failed in an earlier run"
        elif not impact.contexts.keys().isdisjoint(test.contexts):
            due[key] = next(impact.contexts[one] for one in test.contexts if one in impact.contexts)
        elif test.file in impact.files:
            due[key] = impact.files[test.file]
    return Choice(
        due=due,
        unaffected=[key for key in recorded.tests if key not in due],
        edits=changes.edits,
        changed=changes.names,
        keeps_order=impact.has_state,
        needs_no_process=recorded.is_complete and not (due or changes.needs_collection),
    )
