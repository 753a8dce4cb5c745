"""Checks the coverage thresholds, for all lines and for changed lines."""

import math

from nox_stages.coverage_data.compat import is_under_threshold
from nox_stages.report.changes import ChangedLines
from nox_stages.report.figures import Figures
from nox_stages.settings.model import Report

_EXACT_PRECISION = 10  # digits; at its usual precision coverage.py would round 84.5 up to a threshold of 85


def _under(what: str, percent: float, threshold: float) -> str:
    return f"{what} is {math.floor(percent * 100) / 100:g}%, under the threshold of {threshold:g}%"


def missed(settings: Report, figures: Figures | None, changes: ChangedLines | None, *, with_diff: bool) -> list[str]:
    """A message for each threshold that is not met."""
    if figures is None:
        configured = {
            "fail-under": settings.fail_under,
            "diff-fail-under": settings.diff_fail_under if with_diff else None,
        }
        return [
            f"no valid run measured coverage, and `{key}` is {threshold:g}"
            for key, threshold in configured.items()
            if threshold
        ]
    messages = []
    total = figures.union.totals.percent_covered
    threshold = figures.fail_under if settings.fail_under is None else settings.fail_under
    precision = figures.precision if settings.fail_under is None else _EXACT_PRECISION
    if threshold > 100 or (threshold > 0 and is_under_threshold(total, threshold, precision)):
        messages.append(_under("coverage", total, threshold))
    if changes and changes.statements and settings.diff_fail_under:
        percent = 100 * changes.covered / changes.statements
        if round(percent, _EXACT_PRECISION) < settings.diff_fail_under:
            what = f"coverage of the lines changed since {changes.since}"
            messages.append(_under(what, percent, settings.diff_fail_under))
    return messages
