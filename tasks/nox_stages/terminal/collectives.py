"""Says in one sentence which collective each rank waits in, or finished last."""

from collections.abc import Sequence

from nox_stages.util.text import format_ranks
from nox_stages_agent.protocol.outcomes import Collective, RankProgress


def _name(collective: Collective, *, with_backend: bool) -> str:
    name = f"{collective.backend}'s {collective.name}" if with_backend else collective.name
    if collective.number:
        name += f" (number {collective.number})"
    if collective.group:
        name += f" in group {collective.group} of {format_ranks(collective.ranks)}"
    return name


def _predicate(progress: RankProgress, *, with_backend: bool) -> tuple[str, str]:
    """For one rank, and for several."""
    waits = [_name(collective, with_backend=with_backend) for collective in progress.unfinished]
    last = progress.last and _name(progress.last, with_backend=with_backend)
    # gloo records no send or receive, so only the stack shows them.
    is_recorded = any(collective.name.startswith(progress.call) for collective in progress.unfinished)
    if progress.call in ("send", "recv") and waits and not is_recorded:
        waits.insert(0, progress.call)
    elif progress.call and not waits:
        waits = [f"{progress.call}, after {last}" if last else progress.call]
    if waits and not (progress.call or progress.is_in_c):  # it began them asynchronously, and went on
        return f"has not finished {' or '.join(waits)}", f"have not finished {' or '.join(waits)}"
    if waits:
        return f"waits in {' and in '.join(waits)}", f"wait in {' and in '.join(waits)}"
    if last:
        return f"stopped after {last}", f"stopped after {last}"
    return "has no collective on record", "have no collective on record"


def describe(ranks: Sequence[RankProgress]) -> str:
    """Empty if torch has recorded nothing."""
    recorded = [collective for progress in ranks for collective in (*progress.unfinished, progress.last) if collective]
    backends = {collective.backend for collective in recorded}  # each has numbers of its own
    if not backends:
        return ""
    alike: dict[tuple[str, str], list[RankProgress]] = {}
    for progress in sorted(ranks, key=lambda progress: (progress.rank, progress.pid)):
        alike.setdefault(_predicate(progress, with_backend=len(backends) > 1), []).append(progress)
    is_one_world = len({progress.rank for progress in ranks}) == len(ranks)  # a test may start several
    clauses = []
    for (singular, plural), group in alike.items():
        if is_one_world:
            who = format_ranks([progress.rank for progress in group])
        else:
            who = ", ".join(f"rank {progress.rank} (pid {progress.pid})" for progress in group)
        clauses.append(f"{who} {plural if group[1:] else singular}")
    return f"Collectives: {'; '.join(clauses)}."
