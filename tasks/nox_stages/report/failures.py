"""The failures as the page shows them: each with its tracebacks, its logs and a command that runs it again."""

import os
import re
from collections.abc import Sequence
from urllib.parse import quote

import msgspec

from nox_stages.project.project import Project
from nox_stages.report.inspection import StoredRun
from nox_stages.results import store
from nox_stages.results.record import FailureDetail, TestResult
from nox_stages.util import files, quoting
from nox_stages.util.text import first_line, format_ranks, strip_escapes
from nox_stages_agent.protocol.identity import file_of
from nox_stages_agent.protocol.outcomes import BAD

_MOST_TEXTS = 3  # of a test's attempts, or a run's problems
_MOST_LOGS = 10
_FRAME_RULE = re.compile(r"^(_ ){8,}_?$", re.MULTILINE)  # pytest draws it as wide as its terminal


class Block(msgspec.Struct, frozen=True):
    """A `FailureDetail` as the page shows it."""

    ranks: str
    heading: str
    text: str


class Section(msgspec.Struct, frozen=True):
    """One attempt at a test, or one problem of a run."""

    title: str
    blocks: list[Block]


class Failure(msgspec.Struct, frozen=True, kw_only=True):
    title: str
    outcome: str
    run: str
    message: str
    known: str = ""
    age: str = ""  # of a result from an earlier run
    details: list[Section]
    logs: dict[str, str]  # each one's name, and the link to it
    command: str


def link_to(stored: StoredRun, *steps: str) -> str:
    """From the report's folder."""
    return quote("/".join(["../runs", stored.folder.name, *steps]), errors="surrogateescape")


def _logs(stored: StoredRun, earlier: str = "", first_rank: int | None = None) -> dict[str, str]:
    """`earlier` is the subfolder with those of a reused result."""
    folder = f"{store.LOGS}/{earlier}" if re.fullmatch(r"\w+/\d+", earlier) else store.LOGS
    names = sorted((path.name for path in (stored.folder / folder).glob("*.log")), key=lambda name: (len(name), name))
    names.sort(key=lambda name: (name != "failures.log", name != f"rank-{first_rank}.log"))
    return {name: link_to(stored, folder, name) for name in names[:_MOST_LOGS]}


def _blocks(project: Project, text: str, by_rank: Sequence[FailureDetail] = ()) -> list[Block]:
    def tidied(text: str) -> str:
        return _FRAME_RULE.sub("_ _ _", strip_escapes(text)).replace(f'File "{project.root}{os.sep}', 'File "').rstrip()

    details = by_rank or [FailureDetail(text)]
    return [
        Block(format_ranks(detail.ranks) if detail.ranks else "", detail.heading, tidied(detail.text))
        for detail in details
    ]


def _command(project: Project, stored: StoredRun, test: TestResult | None) -> str:
    run = stored.run
    stage = store.stage_of(project, run)
    if run.overridden:  # the session alone would run with other settings
        args = [files.display_path(stored.folder), *(["--stage-failed"] if test else [])]
        return f"nox -s replay -- {quoting.join(args)}"
    if test is None or stage.command:
        return store.command_to_repeat(run)
    args = [re.sub(r" #\d+$", "", test.id)]  # the mark of an id that was collected twice
    path = file_of(test.id)
    if not os.path.exists(project.root / path) and any(
        os.path.exists(parent / path) for parent in project.root.parents
    ):
        args = ["--stage-failed"]  # ids start from pytest's rootdir, and arguments do not
    if run.inputs.host:
        args.append("--stage-host")
    return store.command_for(run.session, label=run.inputs.label, args=tuple(args))


def of_test(project: Project, stored: StoredRun, test: TestResult) -> Failure:
    numbered = list(enumerate(test.attempts, 1))
    failed = [(number, attempt) for number, attempt in numbered if attempt.text or attempt.outcome in BAD]
    details = [
        Section(
            f"Attempt {number} of {len(numbered)}: {attempt.outcome}" if len(numbered) > 1 else "",
            _blocks(project, attempt.text or attempt.message, attempt.details),
        )
        for number, attempt in failed[-_MOST_TEXTS:]
    ]
    return Failure(
        title=test.id,
        outcome=test.outcome,
        age="outdated" if test.outdated else "reused" if test.reused else "",
        run=stored.folder.name,
        message=first_line(test.message),
        known=next((attempt.known for attempt in test.attempts if attempt.known), ""),
        details=details,
        logs=_logs(stored, test.logs, failed[-1][1].rank if failed else None),
        command=_command(project, stored, test),
    )


def of_run(project: Project, stored: StoredRun) -> Failure:
    run = stored.run
    problems = [problem for problem in run.problems if problem.text][:_MOST_TEXTS]
    details = [
        Section(first_line(problem.message), _blocks(project, problem.text, problem.details)) for problem in problems
    ]
    message = first_line(run.reason)
    if message != run.reason:
        details.insert(0, Section("", _blocks(project, run.reason)))
    return Failure(
        title=f"The stage {run.stage}",
        outcome="failed",
        run=stored.folder.name,
        message=message,
        details=details,
        logs=_logs(stored, run.problems[0].logs if run.problems else ""),
        command=_command(project, stored, None),
    )
