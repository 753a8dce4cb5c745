"""The page's card for each cause: one test's tracebacks, its logs, and a command that runs it again."""

import os
import re
from collections.abc import Sequence
from urllib.parse import quote

import msgspec

from nox_stages.project.project import Project
from nox_stages.report import summary
from nox_stages.report.inspection import StoredRun
from nox_stages.results import causes, order, store, tracebacks
from nox_stages.results.causes import Case, Cause
from nox_stages.results.record import Attempt, FailureDetail, Run, TestResult
from nox_stages.util import files, quoting
from nox_stages.util.text import first_line, format_ranks, plural, short_list, strip_escapes
from nox_stages_agent.protocol.identity import file_of
from nox_stages_agent.protocol.outcomes import BAD

_MOST_CARDS = 500  # under one heading
_MOST_TEXTS = 3  # of a test's attempts, or a run's problems
_MOST_BLOCKS = 32
_MOST_LOGS = 10
_TEXT_BUDGET = 2_000_000  # characters, for the tracebacks under one heading
_LINES_BEFORE, _LINES_AFTER = 12, 30  # are shown around the line that raised
_LEAST_FOLDED = 8  # fewer lines are not worth a click
_COLLECTIVES = re.compile(r"Collectives: .*\n")
_FRAME_RULE = re.compile(r"^(_ ){8,}_? ?$", re.MULTILINE)  # pytest draws it as wide as its terminal


class Block(msgspec.Struct, frozen=True, kw_only=True):
    """A `FailureDetail` as the page shows it. All but `lines` is folded."""

    ranks: str
    heading: str
    earlier: list[str]
    lines: list[str]
    later: list[str]
    output: str
    is_repeat: bool  # an earlier rank has the same error from the same place


class Section(msgspec.Struct, frozen=True):
    """One attempt at a test, or one problem of a run."""

    title: str
    blocks: list[Block]
    has_more: bool
    collectives: str  # the sentence on all ranks, which must not be folded with the stack below it


class Card(msgspec.Struct, frozen=True, kw_only=True):
    outcome: str
    count: int
    message: str
    label: str  # beside the message: the tests, as briefly as may be
    title: str  # the test or stage that is shown
    runs: str
    place: str = ""
    cases: Sequence[Case] = ()
    attempts: str = ""
    known: str = ""
    age: str = ""  # of a result from an earlier run
    details: list[Section]
    logs: dict[str, str]  # each one's name, and the link to it
    command: str
    flaky_command: str = ""


class Group(msgspec.Struct, frozen=True):
    """The cards under one heading."""

    title: str
    anchor: str
    count: int  # of tests and runs
    causes: int
    cards: list[Card]


def link_to(stored: StoredRun, *steps: str) -> str:
    """From the report's folder."""
    return quote("/".join(["../runs", stored.folder.name, *steps]), errors="surrogateescape")


def logs(stored: StoredRun, earlier: str = "", first_rank: int | None = None) -> dict[str, str]:
    """`earlier` is the subfolder with those of a reused result."""
    folder = f"{store.LOGS}/{earlier}" if re.fullmatch(r"\w+/\d+", earlier) else store.LOGS
    names = sorted((path.name for path in (stored.folder / folder).glob("*.log")), key=lambda name: (len(name), name))
    names.sort(key=lambda name: (name != "failures.log", name != f"rank-{first_rank}.log"))
    links = {name: link_to(stored, folder, name) for name in names[:_MOST_LOGS]}
    return links | {f"all {len(names)}": link_to(stored, folder, "")} if names[_MOST_LOGS:] else links


def _error_at(summary_line: str, place: str) -> tuple[str, str]:
    """Equal for two tracebacks of one test that differ only in their values."""
    return summary_line.partition(":")[0] if ":" in summary_line else summary_line.partition(" ")[0], place


def _section(project: Project, title: str, message: str, text: str, by_rank: Sequence[FailureDetail] = ()) -> Section:
    blocks, seen, collectives = [], set(), ""
    for detail in by_rank[:_MOST_BLOCKS] or [FailureDetail(text)]:
        tidied = _FRAME_RULE.sub("_ _ _", strip_escapes(detail.text))
        tidied = tidied.replace(f'File "{project.root}{os.sep}', 'File "').rstrip()
        if sentence := _COLLECTIVES.match(tidied):
            collectives, tidied = sentence[0].strip(), tidied[sentence.end() :]
        origin = tracebacks.origin(detail.heading.removeprefix("failed: ") or message, tidied)
        traceback, output = tracebacks.split_output(tidied)
        lines = traceback.split("\n") if traceback else []
        start, end = origin.position - _LINES_BEFORE, origin.position + _LINES_AFTER
        start = start if start >= _LEAST_FOLDED else 0
        end = end if len(lines) - end >= _LEAST_FOLDED else len(lines)
        error = _error_at(origin.summary, origin.place)
        block = Block(
            ranks=format_ranks(detail.ranks) if detail.ranks else "",
            heading=detail.heading,
            earlier=lines[:start],
            lines=lines[start:end],
            later=lines[end:],
            output=output,
            is_repeat=detail.heading.startswith("failed") and bool(origin.place) and error in seen,
        )
        blocks.append(block)
        seen.add(error)
    return Section(title, blocks, len(by_rank) > _MOST_BLOCKS, collectives)


def _argument(project: Project, stored: StoredRun, test: TestResult) -> str | None:
    """What names the test on a command line, if anything does."""
    path = file_of(test.id)
    is_from_rootdir = not os.path.exists(project.root / path) and any(
        os.path.exists(parent / path) for parent in project.root.parents
    )
    if is_from_rootdir or store.stage_of(project, stored.run).command:
        return None
    return order.without_group(re.sub(r" #\d+$", "", test.id))  # the mark of an id that was collected twice


def _command_with(run: Run, session: str, argument: str) -> str:
    args = (argument, "--stage-host") if run.inputs.host else (argument,)
    return store.command_for(session, label=run.inputs.label, args=args)


def _command(project: Project, stored: StoredRun, test: TestResult | None) -> str:
    run = stored.run
    if run.overridden:  # the session alone would run with other settings
        args = [files.display_path(stored.folder), *(["--stage-failed"] if test else [])]
        return f"nox -s replay -- {quoting.join(args)}"
    if test is None or store.stage_of(project, run).command:
        return store.command_to_repeat(run)
    return _command_with(run, run.session, _argument(project, stored, test) or "--stage-failed")


def _attempt_sections(project: Project, case: Case) -> list[Section]:
    """The attempt that gave the cause, and any that failed otherwise."""
    numbers: dict[tuple[str, str], list[str]] = {}
    shown: dict[tuple[str, str], Attempt] = {_error_at(*causes.origin_of(case.attempt)): case.attempt}
    for number, attempt in enumerate(case.test.attempts, 1):
        if attempt.text or attempt.outcome in BAD:
            error = _error_at(*causes.origin_of(attempt))
            shown.setdefault(error, attempt)
            numbers.setdefault(error, []).append(str(number))
    sections = []
    for error, attempt in list(shown.items())[:_MOST_TEXTS]:
        title = f"Attempt {', '.join(numbers.get(error, ()))}: {attempt.outcome}" if len(shown) > 1 else ""
        sections.append(_section(project, title, attempt.message, attempt.text or attempt.message, attempt.details))
    return sections


def _label(cause: Cause) -> str:
    names = dict.fromkeys(case.test.id.partition("[")[0] for case in cause.cases)
    return short_list([name.rpartition("::")[2] for name in names], 1)[:200]


def _of_cause(project: Project, stored: StoredRun, cause: Cause, *, with_text: bool) -> Card:
    run, test, attempt, message, _ = cause.first
    argument = _argument(project, stored, test) if test.outcome == "flaky" else None
    return Card(
        outcome=test.outcome,
        count=len(cause.cases),
        message=message,
        label=_label(cause),
        title=test.id[:1000],
        runs=stored.folder.name,
        place=cause.first.place,
        cases=cause.cases,
        attempts=summary.attempts(test),
        known=next((own.known for own in test.attempts if own.known), ""),
        age="outdated" if test.outdated else "reused" if test.reused else "",
        details=_attempt_sections(project, cause.first) if with_text else [],
        logs=logs(stored, test.logs, attempt.rank),
        command=_command(project, stored, test),
        flaky_command=_command_with(run, "flaky", argument) if argument else "",
    )


def _of_runs(project: Project, alike: list[StoredRun]) -> Card:
    stored, run = alike[0], alike[0].run
    problems = [problem for problem in run.problems if problem.text][:_MOST_TEXTS]
    details = [
        _section(project, first_line(problem.message), problem.message, problem.text, problem.details)
        for problem in problems
    ]
    message = first_line(run.reason)
    if message != run.reason:
        details.insert(0, _section(project, "", run.reason, run.reason))
    return Card(
        outcome="failed",
        count=len(alike),
        message=message,
        label=plural(len(alike), "run") if alike[1:] else run.id,
        title=f"The stage {run.stage}",
        runs=short_list([other.folder.name for other in alike], 20),
        details=details,
        logs=logs(stored, run.problems[0].logs if run.problems else ""),
        command=_command(project, stored, None),
    )


def groups(project: Project, runs: list[StoredRun], found: dict[str, list[Cause]]) -> list[Group]:
    """`found` has the causes under each heading."""
    stored_as = {id(stored.run): stored for stored in runs}
    made = []
    for title, own in found.items():
        failed_runs = summary.stage_failures([stored.run for stored in runs]) if title == "Failures" else []
        cards = [_of_runs(project, [stored_as[id(run)] for run in alike]) for alike in failed_runs[:_MOST_CARDS]]
        budget = _TEXT_BUDGET
        for cause in own[:_MOST_CARDS]:
            cards.append(_of_cause(project, stored_as[id(cause.first.run)], cause, with_text=budget > 0))
            budget -= len(cause.first.attempt.text)
        count = sum(map(len, failed_runs)) + sum(len(cause.cases) for cause in own)
        if cards:
            made.append(Group(title, title.lower().replace(" ", "-"), count, len(failed_runs) + len(own), cards))
    return made
