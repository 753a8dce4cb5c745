import pytest
from trainer.data import line_samples, share
from trainer.model import Line


def test_gradient_is_zero_on_the_true_line():
    assert Line(2, 1).gradient_sum([(0, 1), (1, 3)]) == (0, 0)


def test_step_goes_against_the_gradient():
    assert Line(1, 1).stepped((2, -4), rate=0.5) == Line(0, 3)


def test_shares_hold_each_sample_once():
    samples = line_samples(7, slope=1, offset=0)
    assert sorted(share(samples, 0, 2) + share(samples, 1, 2)) == sorted(samples)


def test_too_few_samples_are_refused():
    with pytest.raises(ValueError, match="too few"):
        share([(0, 0)], 0, 2)
