"""`ci-gate`: the one verdict. It knows which runs must exist, and takes nothing on trust."""

import os
import shutil
from pathlib import Path

import msgspec

from nox_stages import console, files
from nox_stages.call import Call
from nox_stages.ci import events
from nox_stages.ci.jobs import Job, jobs
from nox_stages.ci.workflow import ARTIFACTS, JOB_RESULTS
from nox_stages.errors import StageError
from nox_stages.plan.selection import stages_with_tests
from nox_stages.project import tree
from nox_stages.project.project import Project
from nox_stages.report import combine
from nox_stages.report.document import Section
from nox_stages.report.report import Draft
from nox_stages.run import store
from nox_stages.run.record import RED, Run


class _Need(msgspec.Struct):
    result: str


def _take_in_artifacts(project: Project) -> None:
    """Each attempt of a job leaves an artifact, and its last attempt counts."""

    def attempt(folder: Path) -> tuple[int, str]:
        number = folder.parent.name.rpartition("-attempt-")[2]
        return int(number) if number.isdecimal() else 0, str(folder)

    artifacts = project.results / ARTIFACTS
    # A single artifact is downloaded without a folder of its own.
    folders = [
        *(path.parent for path in artifacts.glob(f"*/{store.RECORD}")),
        *(path for path in artifacts.glob("run-*-attempt-*/*") if path.is_dir()),
    ]
    for name, folder in {folder.name: folder for folder in sorted(folders, key=attempt)}.items():
        files.remove(store.runs_folder(project) / name)
        shutil.copytree(folder, store.runs_folder(project) / name)
    files.remove(artifacts)


def _job_results() -> dict[str, _Need]:
    try:
        return msgspec.json.decode(os.environ.get(JOB_RESULTS) or "{}", type=dict[str, _Need])
    except msgspec.DecodeError as error:
        raise StageError(
            f"{JOB_RESULTS} does not hold the jobs' results ({error}). Run `nox -s ci-generate`."
        ) from None


def _runs_of(job: Job, runs: list[Run]) -> list[Run]:
    """The job's own run; else a whole run, or other shards, that hold its tests too."""
    alike = [
        run for run in runs if store.cell_of(run) == job.cell and run.inputs.label == job.label and not run.overridden
    ]
    exact = [run for run in alike if run.inputs.shard == job.shard]
    return exact or [
        run for run in alike if not (job.shard and run.inputs.shard and run.inputs.shard[1] == job.shard[1])
    ]


def _fault(run: Run, commit: str | None) -> str | None:
    if not run.finished:
        return f"did not finish (cancelled, killed, or failed to start): {run.reason}"
    if run.status == "failed" or any(test.outcome in RED for test in run.tests):
        return f"failed: {run.reason}"
    if run.narrowed:
        return f"was narrowed to some of its tests (by {' '.join(run.inputs.words) or 'its arguments'})"
    if commit and run.inputs.commit not in (None, commit):
        return f"is from another commit ({str(run.inputs.commit)[:12]}, not {commit[:12]})"
    return None


def _faults_of(job: Job, runs: list[Run], commit: str | None, result: _Need | None) -> list[str]:
    faults = [f"{run.id} {fault}" for run in runs if (fault := _fault(run, commit))]
    if not runs:
        faults.append("its run is missing")
    # An earlier attempt's artifact may be all that is left of a job that then went wrong.
    if result and result.result != "success":
        faults.append(f"its job {'failed' if result.result == 'failure' else f'was {result.result}'}")
    return (
        [f"{job.title}: {'; '.join(fault.splitlines()[0].rstrip('.') for fault in faults)}. Run `{job.command}`."]
        if faults
        else []
    )


def gate(call: Call) -> None:
    project, event, results = call.project, events.current(), _job_results()
    off = {
        name: why
        for name in stages_with_tests(project)
        if (why := events.why_off(project.settings.stages[name].ci, event))
    }
    expected = [job for job in jobs(project) if job.cell.stage not in off]
    _take_in_artifacts(project)
    commit = tree.commit(project.root)
    with combine.inspected(project) as found:
        runs = [stored.run for stored in found.readable]
        answering = {job.id: _runs_of(job, runs) for job in expected}
        faults = [
            fault for job in expected for fault in _faults_of(job, answering[job.id], commit, results.get(job.id))
        ]
        # A run that no job asked for must not lift the coverage.
        asked = {run.id for answers in answering.values() for run in answers}
        draft = Draft(
            call,
            msgspec.structs.replace(found, sound=[stored for stored in found.sound if stored.run.id in asked]),
        )
        faults += [trouble.text for trouble in found.troubles]
        faults += [draft.under_threshold] if draft.under_threshold and (expected or not off) else []
        lists = {
            "Why the gate fails": faults,
            "Stages that are switched off": [f"{name} is switched off: {why}" for name, why in off.items()],
            "Runs that no job asked for, and that do not count": [run.id for run in runs if run.id not in asked],
        }
        draft.publish(
            "The gate fails" if faults else "The gate passes",
            [Section(title, items=items) for title, items in lists.items() if items],
        )
    for fault in faults[:10] if console.on_github() else ():
        console.annotate(fault, title="ci-gate")
    if faults:
        raise StageError("\n".join([f"the gate fails for {console.count(len(faults), 'reason')}:", *faults]))
