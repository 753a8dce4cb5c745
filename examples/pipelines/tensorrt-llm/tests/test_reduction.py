import math
import os

from reduction import mean, total


def test_two_runs_agree():
    """Measure a tolerance with `nox -s flaky -- -k two_runs --stage-env TOLERANCE=1e-13 --stage-repeat 100`."""
    values = [1000 * math.sin(number) for number in range(2000)]
    assert abs(total(values) - total(values)) <= float(os.environ.get("TOLERANCE", "1e-6"))


def test_long_input():
    assert total([1.0] * 100_000) == 100_000


def test_mean():
    assert mean([1.0, 2.0, 6.0]) == 3


def test_mean_of_nothing():
    assert math.isnan(mean([]))
