"""Describes a failure over all ranks: the first to fail comes first, and ranks with equal details come once."""

import re
from collections.abc import Sequence

from nox_stages.results.record import FailureDetail
from nox_stages.terminal import collectives, stacks
from nox_stages.terminal.stacks import Locate
from nox_stages.util.text import first_line, format_ranks, strip_escapes
from nox_stages_agent.protocol.outcomes import RankResult

_VARYING = re.compile(r"0x[0-9a-fA-F]+|pytest-\d+|(?<=pid )\d+")


def _body(result: RankResult, locate: Locate) -> str:
    text = strip_escapes(result.text).strip("\n").rstrip()
    if result.outcome == "crashed":
        text = stacks.tidy_crash_report(text, locate)
    return "\n".join(filter(None, [text, stacks.describe(result.stacks, locate)]))


def details(results: Sequence[RankResult], locate: Locate) -> list[FailureDetail]:
    groups: dict[tuple[str, str], tuple[str, list[RankResult]]] = {}
    for result in results:
        body = _body(result, locate)
        # Where a launcher killed all ranks at once, only their last output shows which one aborted.
        last_output = result.captured if result.outcome == "crashed" else ""
        key = result.outcome, _VARYING.sub("", result.message + body + last_output)
        groups.setdefault(key, ("\n".join(filter(None, [body, result.captured.rstrip()])), []))[1].append(result)
    # The sentence is about all ranks, so it comes once, above the first stacks.
    sentence = collectives.describe([progress for result in results for progress in result.progress])
    found = []
    for body, group in groups.values():
        text = body
        if sentence and any(result.stacks for result in group):
            text, sentence = f"{sentence}\n{body}", ""
        first, headline = group[0], first_line(group[0].message)
        if first.outcome == "stopped":  # the supervisor's own words, which follow the ranks' names
            heading = headline.replace("was ", "were ") if group[1:] else headline
        else:
            heading = ": ".join(filter(None, [first.outcome, headline]))
        if ranks := sorted(result.rank for result in group if result.rank is not None):
            found.append(FailureDetail(text, tuple(ranks), heading))
        elif text:
            found.append(FailureDetail(text))
    return found


def as_text(details: Sequence[FailureDetail]) -> str:
    return "\n\n".join(
        f"[{format_ranks(detail.ranks)}] {detail.heading}\n{detail.text}".rstrip() if detail.ranks else detail.text
        for detail in details
    )
