"""Where each run's time went: a timeline for the page, and tables for the summary."""

import heapq
from typing import get_args

import msgspec

from nox_stages.report import gpu_chart
from nox_stages.report.document import Section, Table
from nox_stages.results import timing
from nox_stages.results.record import PhaseName, Run
from nox_stages.results.timing import duration

_MAX_RUNS = 20
_MAX_PHASES = 200
_MAX_SLOWER = 10


class Span(msgspec.Struct, frozen=True):
    name: str
    title: str
    percent: float  # of the longest run


class Timeline(msgspec.Struct, frozen=True):
    run: Run
    spans: list[Span]
    totals: dict[str, float]


def _longest(runs: list[Run]) -> list[Run]:
    chosen = heapq.nlargest(_MAX_RUNS, (run for run in runs if run.timeline), key=lambda run: run.duration)
    return [run for run in runs if any(run is other for other in chosen)]


def _spans(run: Run, scale: float) -> list[Span]:
    spans = []
    for phase in run.timeline[:_MAX_PHASES]:
        launch = f" of launch {phase.launch}" if phase.launch > 1 else ""
        title = f"{phase.name}{launch}: {duration(phase.seconds)}"
        spans.append(Span(timing.kind_of(phase), title, 100 * phase.seconds / scale))
    if rest := sum(phase.seconds for phase in run.timeline[_MAX_PHASES:]):
        spans.append(Span("relaunch", f"later launches: {duration(rest)}", 100 * rest / scale))
    return spans


def of_runs(runs: list[Run]) -> list[Timeline]:
    chosen = _longest(runs)
    scale = max((run.duration for run in chosen), default=0) or 1
    return [Timeline(run, _spans(run, scale), timing.by_phase(run)) for run in chosen]


def _peak_memory(run: Run) -> str:
    peak = max((process.peak_memory for process in run.processes), default=0)
    return f"{peak / 1e6:.0f} MB" if peak else ""


def sections(runs: list[Run]) -> list[Section]:
    found = []
    totals = [(run, timing.by_phase(run)) for run in _longest(runs) if run.duration >= timing.LONG_RUN]
    if totals:
        names = [
            name for name in (*get_args(PhaseName), "relaunch") if any(own.get(name, 0) >= 0.5 for _, own in totals)
        ]
        rows = [[run.id, *(f"{own.get(name, 0):.1f} s" for name in names), _peak_memory(run)] for run, own in totals]
        found.append(Section("Where the time went", Table(["run", *names, "peak memory"], rows)))
    if use_of_gpus := gpu_chart.summaries(runs):
        found.append(Section("Use of the GPUs", items=use_of_gpus))
    if slower := timing.slower_tests(runs)[:_MAX_SLOWER]:
        items = [
            f"{test.id[:1000]} ({run.id}) - {duration(test.duration)}, was {duration(test.slower_than or 0)}"
            for run, test in slower
        ]
        found.append(Section("Slower than in the last run", items=items))
    return found
