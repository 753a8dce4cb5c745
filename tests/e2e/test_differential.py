"""The first few cases of `nox -s differential`."""

import pytest

from differential import cases

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("seed", range(1, 17))
def test_a_stage_agrees_with_plain_pytest(make, seed):
    _, _, wrong = cases.judge(make({}, deps=cases.DEPENDENCIES), seed)
    assert not wrong, wrong
