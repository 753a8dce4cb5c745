"""Accounts for the data of every process of a run, and merges it into the run's coverage.db."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path

from nox_stages.coverage_data import additions, plugins, scope
from nox_stages.coverage_data.names import Names
from nox_stages.coverage_data.sources import ARCHIVE, Snapshot
from nox_stages.coverage_data.union import Damaged, Union
from nox_stages.environments.context import StageContext
from nox_stages.results import store
from nox_stages.results.record import Measured
from nox_stages.util import files
from nox_stages.util.errors import StageError
from nox_stages.util.progress import show_progress
from nox_stages.util.text import escape_unprintable
from nox_stages_agent.protocol import registry
from nox_stages_agent.protocol.nox_messages import TestProcessEnded

_MOST_GAPS = 200
_MANY_PROCESSES = 300
_NO_LOG = "a Python process could not write down its coverage, as when the disk is full"
_NO_HOOK = "was not measured: it ran as another user, from another environment, or with -S, -I or -E"


def _launches(work: Path) -> list[str]:
    return [str(launch) for launch in sorted(work.glob("launch-*"))]


def entries(work: Path) -> list[str]:
    return [entry for launch in _launches(work) for entry in registry.entries(launch)]


def _take(log: registry.Log, union: Union) -> str | None:
    """Add a process's data. Returns why it is not all there, if it is not."""
    try:
        for saved in log.all(registry.DATA):
            union.add_saved(saved)
    except Damaged as error:
        return f"left damaged data ({error})"
    if set(log.all(registry.STARTED)) <= set(log.all(registry.DONE)):
        return None
    if log.all(registry.DATA):
        return "ended suddenly; what it ran after its last save is missing"
    return "ended without saving"


def _describe(command: str, test: str, tests: dict[str, str]) -> str:
    key, _, name = test.partition(" ")
    who = f"`{command[:120]}`" if command else "a Python process"
    return f"{who}, started by {tests.get(key, name)}," if test else who


def _never_measured(children: list[str], enrolled: Counter[str]) -> Iterator[tuple[str, str]]:
    """The command and test of each child that its parent doubted, and that has no log."""
    notes = [child.split("\t", 2) for child in children]
    missing = Counter(note[0] for note in notes) - enrolled
    for key, *doubted in notes:
        if len(doubted) == 2 and missing[key] > 0:
            missing[key] -= 1
            yield doubted[0], doubted[1]


def _listed(gaps: Counter[str]) -> tuple[str, ...]:
    listed = [f"{what} ({times} times)" if times > 1 else what for what, times in gaps.most_common(_MOST_GAPS)]
    if len(gaps) > _MOST_GAPS:
        listed.append(f"and {len(gaps) - _MOST_GAPS} more processes")
    return tuple(listed)


def collect(
    context: StageContext,
    work: Path,
    folder: Path,
    snapshot: Snapshot,
    test_processes: dict[str, TestProcessEnded],
    test_ids: Iterable[str],
    reused: Union | None = None,
) -> Measured:
    """`reused` is the coverage of tests that did not run, by the place's paths."""
    plan, redactor = context.plan, context.plan.redactor()
    everything, lost, gaps = reused or Union(), [], Counter[str]()
    unseen, processes = dict(test_processes), entries(work)
    tests = {registry.fingerprint(test): test for test in test_ids}
    children: list[str] = []
    enrolled = Counter[str]()
    is_big = len(processes) >= _MANY_PROCESSES
    with show_progress(f"merging the coverage of {len(processes)} processes") if is_big else nullcontext():
        for entry in processes:
            _, name, must_save = unseen.pop(os.path.basename(entry), (None, None, False))
            log = registry.Log(entry)
            children += log.all(registry.CHILD)
            enrolled.update(log.all(registry.COMMAND_KEY))
            loss = _take(log, everything)
            if why := log.last(registry.GAP) or loss:
                who = name or redactor.text(_describe(log.last(registry.COMMAND), log.last(registry.TEST), tests))
                why = redactor.text(why)
                if loss and must_save:
                    lost.append(escape_unprintable(f"{who} ({why})"))
                else:
                    gaps[escape_unprintable(f"{who} {why}")] += 1
    for command, test in _never_measured(children, enrolled):
        gaps[escape_unprintable(f"{redactor.text(_describe(command, test, tests))} {_NO_HOOK}")] += 1
    if any(map(registry.is_incomplete, _launches(work))):
        gaps[_NO_LOG] += 1
    lost += [f"{name} (its files are gone)" for _, name, must_save in unseen.values() if must_save]

    names = Names(context, list(everything.files), work, snapshot)
    union = Union()
    union.absorb(everything, names.of.get)
    union.write(folder / store.DATA)
    names.carry_to(folder / store.SOURCES)
    if plan.request.ci.commit:
        names.archive_to(folder / ARCHIVE)
    described = None
    try:
        described = plugins.describe(context, work, everything.files, names.of)
    except StageError as error:
        lost.append(escape_unprintable(redactor.text(f"the coverage plugins ({error})")))
    return Measured(
        digest=files.file_digest(folder / store.DATA),
        branch=union.has_branches,
        sources={name: digest for name, digest in sorted(names.digests.items()) if digest},
        carried=tuple(sorted(name for name in names.carried if names.digests[name])),
        masks=names.masks,
        scope=additions.describe(context, names.of.values()),
        executed=union.has_executed,
        lost=tuple(lost),
        gaps=_listed(gaps),
        config_file=scope.config_file(plan),
        config_folder=scope.config_folder(plan),
        fail_under=plan.cov.fail_under,
        plugins=described,
    )


def nothing_measured(context: StageContext) -> str:
    config, measure = scope.config(context.plan), scope.measure(context)
    assert measure
    theirs = [
        name for key in ("source", "source_pkgs", "source_dirs", "include") for name in config[f"run:{key}"] or ()
    ]
    source = ", ".join(files.display_path(Path(name)) for name in measure.source or theirs or measure.fallback_source)
    return (
        f"coverage measured no file: the tests ran nothing of {source}. Name the code under test in `report.source`, "
        'or set coverage = "off" for this stage'
    )
