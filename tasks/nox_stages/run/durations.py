"""The durations file, by which shards are balanced. Projects commit it, so every later release must read it."""

from pathlib import Path
from typing import Annotated

import msgspec

from nox_stages import console, files, phrases
from nox_stages.errors import StageError
from nox_stages.project.project import Project
from nox_stages.run.record import Run

_FORMAT = 1
_USUAL_NAME = "stage-durations.json"


class _Durations(msgspec.Struct):
    format: int
    stages: dict[str, dict[str, Annotated[float, msgspec.Meta(ge=0, le=10**9)]]] = {}


def _path(project: Project, stage: str) -> Path:
    return project.root / (project.settings.stages[stage].durations or _USUAL_NAME)


def _load(path: Path) -> _Durations:
    if not path.exists():
        return _Durations(_FORMAT)
    try:
        found = msgspec.json.decode(files.read_text(path, 256 * files.MEGABYTE), type=_Durations)
    except (msgspec.DecodeError, RecursionError) as error:
        raise StageError(
            f"{files.shown(path)} is damaged ({error}). Restore it, "
            "or delete it and write it anew with `nox -s coverage-report -- --stage-save-durations`."
        ) from None
    if found.format > _FORMAT:
        raise StageError(f"{files.shown(path)} has format {found.format}, which needs a newer nox-stages")
    return found


def read(project: Project, stage: str) -> dict[str, float]:
    return _load(_path(project, stage)).stages.get(stage, {})


def save(project: Project, runs: list[Run], complete: set[str]) -> None:
    """Tests that have gone are dropped only from the `complete` stages, all of whose tests the runs list."""
    for stage in sorted({run.stage for run in runs if run.tests} & project.settings.stages.keys()):
        if project.settings.stages[stage].command:  # one test, which is never shared out
            continue
        tests = [test for run in runs if run.stage == stage for test in run.tests]
        path = _path(project, stage)
        stored = _load(path)
        timings = stored.stages.get(stage, {})
        if stage in complete:
            timings = {test.id: timings[test.id] for test in tests if test.id in timings}
        for test in tests:
            if test.outcome == "skipped":  # it may run elsewhere, so an earlier time stands
                timings.setdefault(test.id, 0.0)
        # Sorted so that, of a test's several runs, the longest stays.
        ran = sorted(
            (test for test in tests if test.outcome not in ("skipped", "not-run")), key=lambda one: one.duration
        )
        timings |= {test.id: round(test.duration, 3) for test in ran}
        stored.stages[stage] = timings
        files.write_whole(path, msgspec.json.format(msgspec.json.encode(stored, order="sorted"), indent=1) + b"\n")
        console.say(
            f"saved the durations of {phrases.count(len(timings), 'test')} of {stage} in {files.shown(path)}; "
            "commit that file"
        )
