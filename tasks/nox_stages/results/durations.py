"""Reads and writes the durations file that balances shards. Projects commit it, so it must stay readable.

It is in our own format, with times for each stage, or in pytest-split's, with one set of times for all stages.
"""

import json
from pathlib import Path
from typing import Annotated

import msgspec

from nox_stages.project.project import Project
from nox_stages.results import store
from nox_stages.results.record import Run
from nox_stages.util import console, files
from nox_stages.util.errors import StageError
from nox_stages.util.text import plural

_FORMAT = 1
_DEFAULT_NAME = "stage-durations.json"
_PYTEST_SPLIT_NAME = ".test_durations"
_MAX_SECONDS = 10**9


class _Durations(msgspec.Struct):
    format: int
    stages: dict[str, dict[str, Annotated[float, msgspec.Meta(ge=0, le=_MAX_SECONDS)]]] = {}

    def for_stage(self, stage: str) -> dict[str, float]:
        return self.stages.get(stage, {})

    def updated(self, stage: str, timings: dict[str, float]) -> bytes:
        stored = _Durations(self.format, self.stages | {stage: timings})
        return msgspec.json.format(msgspec.json.encode(stored, order="sorted"), indent=1) + b"\n"


class _PytestSplitDurations(msgspec.Struct):
    tests: dict[str, float]

    def for_stage(self, stage: str) -> dict[str, float]:
        # pytest-split checks nothing, and tests that fake the clock have left impossible times in such files.
        return {test: seconds for test, seconds in self.tests.items() if 0 <= seconds <= _MAX_SECONDS}

    def updated(self, stage: str, timings: dict[str, float]) -> bytes:
        """Encode as pytest-split does. No test is dropped, since it may belong to another stage or job."""
        return json.dumps(self.tests | timings, sort_keys=True, indent=4).encode()


def _path(project: Project, stage: str) -> Path:
    return project.root / (project.settings.stages[stage].durations or _DEFAULT_NAME)


def _decode(text: str) -> _Durations | _PytestSplitDurations:
    data = msgspec.json.decode(text)
    if isinstance(data, list):  # pytest-split's older format
        return _PytestSplitDurations(dict(msgspec.convert(data, list[tuple[str, float]])))
    if isinstance(data, dict) and not data.keys() & {"format", "stages"}:
        return _PytestSplitDurations(msgspec.convert(data, dict[str, float]))
    return msgspec.convert(data, _Durations)


def _load(path: Path) -> _Durations | _PytestSplitDurations:
    if not path.exists():
        return _PytestSplitDurations({}) if path.name == _PYTEST_SPLIT_NAME else _Durations(_FORMAT)
    try:
        found = _decode(files.read_text(path, 256 * files.MEGABYTE))
    except (msgspec.DecodeError, RecursionError) as error:
        raise StageError(
            f"{files.display_path(path)} is damaged ({error}). Restore it, "
            "or delete it and write it again with `nox -s coverage-report -- --stage-save-durations`."
        ) from None
    if isinstance(found, _Durations) and found.format > _FORMAT:
        raise StageError(f"{files.display_path(path)} has format {found.format}, which needs a newer nox-stages")
    return found


def read(project: Project, stage: str) -> dict[str, float]:
    found = _load(_path(project, stage)).for_stage(stage)
    if found or project.settings.stages[stage].durations:
        return found
    return _load(project.root / _PYTEST_SPLIT_NAME).for_stage(stage)


def for_order(project: Project, stage: str, run_id: str) -> dict[str, float]:
    """The file's times, or else the last run's. Shards must not be cut from those, which differ between machines."""
    if found := read(project, stage):
        return found
    try:
        last_run = store.read(store.runs_folder(project) / run_id)
    except StageError:
        return {}
    return {test.id: test.duration for test in last_run.tests}


def save(project: Project, runs: list[Run], complete: set[str]) -> None:
    """Store the runs' durations. Entries for deleted tests are dropped only from the stages in `complete`."""
    for stage in sorted({run.stage for run in runs if run.tests} & project.settings.stages.keys()):
        if project.settings.stages[stage].runs_commands:  # one test, which is never sharded
            continue
        tests = [test for run in runs if run.stage == stage for test in run.tests]
        path = _path(project, stage)
        stored = _load(path)
        timings = stored.for_stage(stage)
        if stage in complete:
            timings = {test.id: timings[test.id] for test in tests if test.id in timings}
        for test in tests:
            if test.outcome == "skipped":  # it may run elsewhere, so keep an earlier time
                timings.setdefault(test.id, 0.0)
        # Sorted so that, of a test's several runs, the longest is kept.
        ran = sorted(
            (test for test in tests if test.outcome not in ("skipped", "not-run")), key=lambda test: test.duration
        )
        timings |= {test.id: round(test.duration, 3) for test in ran}
        files.write_atomic(path, stored.updated(stage, timings))
        console.say(
            f"saved the durations of {plural(len(timings), 'test')} of {stage} "
            f"in {files.display_path(path)}; commit that file"
        )
