import math

import pytest
from xpu_ops import relu, softmax


def test_relu():
    assert relu([-1.0, 2.0]) == [0.0, 2.0]


def test_relu_keeps_nan():
    assert math.isnan(relu([math.nan])[0])


class TestSoftmax:
    def test_sums_to_one(self):
        assert sum(softmax([1.0, 2.0, 3.0])) == pytest.approx(1)

    def test_equal_values(self):
        assert softmax([5.0, 5.0]) == [0.5, 0.5]

    def test_large_values(self):
        assert softmax([1000.0, 1000.0]) == [0.5, 0.5]  # overflows, and is listed as a known failure
