import pytest
from quantize import decode, encode, scale_for


def test_the_error_is_under_one_step():
    values = [0.3, -1.27, 0.777]
    scale = scale_for(values)
    assert decode(encode(values, scale), scale) == pytest.approx(values, abs=scale * 1.001)
