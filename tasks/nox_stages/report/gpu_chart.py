"""Each GPU's tests over time, for the runs of stages with `per-test`."""

import msgspec

from nox_stages.results.record import Run
from nox_stages.results.schedule import Schedule, Turn
from nox_stages.results.timing import duration
from nox_stages.util.text import plural
from nox_stages_agent.protocol.outcomes import BAD

_MAX_RUNS = 10
_MAX_GPUS = 64
_NARROWEST = 0.4  # percent of the chart; tests that start within it share a block


class Block(msgspec.Struct, frozen=True):
    left: float  # in percent, as is the width
    width: float
    title: str
    style: str


class Row(msgspec.Struct, frozen=True):
    gpu: str
    percent_busy: float
    blocks: list[Block]


class Chart(msgspec.Struct, frozen=True):
    run: Run
    summary: str
    rows: list[Row]
    styles: dict[str, str]  # the legend


def _with_turns(runs: list[Run]) -> list[tuple[Run, Schedule]]:
    found = [(run, run.schedule) for run in runs if run.schedule and run.schedule.seconds > 0 and run.schedule.gpus]
    return found[:_MAX_RUNS]


def _summary(schedule: Schedule) -> str:
    gpus = plural(len(schedule.gpus), "GPU")
    return f"{gpus}, busy for {schedule.percent_busy():.0f}% of {duration(schedule.seconds)}"


def summaries(runs: list[Run]) -> list[str]:
    return [f"{run.id} - {_summary(schedule)}" for run, schedule in _with_turns(runs)]


def _block(turns: list[Turn], total: float, styles: dict[int, str]) -> Block:
    start, end = turns[0].start, max(turn.start + turn.seconds for turn in turns)
    shown = next((turn for turn in turns if turn.outcome in BAD), turns[0])
    title = f"{shown.test[:300]}: {shown.outcome}, {duration(shown.seconds)} on {plural(len(shown.gpus), 'GPU')}"
    title += f", and {len(turns) - 1} more" if turns[1:] else ""
    style = "broke" if shown.outcome in BAD else styles[len(shown.gpus)]
    return Block(100 * start / total, 100 * (end - start) / total, title, style)


def _row(schedule: Schedule, gpu: int, styles: dict[int, str]) -> Row:
    total = schedule.seconds
    groups: list[list[Turn]] = []
    for turn in sorted((turn for turn in schedule.turns if gpu in turn.gpus), key=lambda turn: turn.start):
        if groups and turn.start + turn.seconds - groups[-1][0].start < total * _NARROWEST / 100:
            groups[-1].append(turn)
        else:
            groups.append([turn])
    return Row(schedule.gpus[gpu], schedule.percent_busy(gpu), [_block(group, total, styles) for group in groups])


def of_runs(runs: list[Run]) -> list[Chart]:
    charts = []
    for run, schedule in _with_turns(runs):
        sizes = sorted({len(turn.gpus) for turn in schedule.turns})
        styles = {size: f"s{position % 6}" for position, size in enumerate(sizes)}
        rows = [_row(schedule, gpu, styles) for gpu in range(min(len(schedule.gpus), _MAX_GPUS))]
        legend = {plural(size, "GPU"): style for size, style in styles.items()} | {"failed": "broke"}
        charts.append(Chart(run, _summary(schedule), rows, legend))
    return charts
