import pytest
from launchpad import split_batch
from launchpad.testing import slow

OTHER_SLICES = "cli prod big_modeling deepspeed fsdp tp examples checkpoint rest".split()


@pytest.mark.core
def test_each_item_goes_to_one_process():
    assert split_batch([1, 2, 3], 2) == [[1, 3], [2]]


@slow
@pytest.mark.core
def test_a_large_batch():
    assert sum(map(len, split_batch(range(100_000), 7))) == 100_000


@pytest.mark.parametrize("name", [pytest.param(name, marks=getattr(pytest.mark, name)) for name in OTHER_SLICES])
def test_slice(name):
    assert split_batch(name, 1) == [name]
