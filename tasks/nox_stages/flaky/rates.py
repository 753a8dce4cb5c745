"""Exact (Clopper-Pearson) bounds on a failure rate."""

import math

_DOUBT = 0.05


def _at_most(failures: int, tries: int, rate: float) -> float:
    """The chance of no more than this many failures."""
    whole = math.lgamma(tries + 1)
    return sum(
        math.exp(
            whole
            - math.lgamma(n + 1)
            - math.lgamma(tries - n + 1)
            + n * math.log(rate)
            + (tries - n) * math.log1p(-rate)
        )
        for n in range(failures + 1)
    )


def _highest_rate(failures: int, tries: int, doubt: float) -> float:
    if failures == tries:
        return 1.0
    low, high = 0.0, 1.0
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if _at_most(failures, tries, middle) > doubt else (low, middle)
    return high


def interval(failures: int, tries: int) -> tuple[float, float]:
    """The two-sided 95% interval."""
    return 1 - _highest_rate(tries - failures, tries, _DOUBT / 2), _highest_rate(failures, tries, _DOUBT / 2)


def proven_below(tries: int) -> float:
    """The rate that this many passes in a row rule out, with 95% confidence."""
    return _highest_rate(0, tries, _DOUBT)


def tries_to_prove(rate: float) -> int:
    return math.ceil(math.log(_DOUBT) / math.log1p(-rate))


def describe(failures: int, tries: int) -> str:
    if failures:
        low, high = interval(failures, tries)
        return f"failed {failures} of {tries} ({failures / tries:.1%}; 95% interval {low:.1%} to {high:.1%})"
    bound = 100 * proven_below(tries)
    digits = max(1, -math.floor(math.log10(bound * 1.05)))
    rounded_up = math.ceil(bound * 10**digits - 1e-9) / 10**digits
    return f"failed 0 of {tries}: its failure rate is below {rounded_up:.{digits}f}% with 95% confidence"
