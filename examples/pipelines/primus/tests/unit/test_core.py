import pytest
from pretrain.core import fit_mean, share


def test_shares_are_disjoint_and_whole():
    assert sorted(sample for rank in range(3) for sample in share(range(10), rank, 3)) == list(range(10))


def test_a_rank_outside_the_world_is_refused():
    with pytest.raises(ValueError, match="no rank 3"):
        share(range(10), 3, 3)


def test_fit_finds_the_mean():
    assert fit_mean([1, 2, 6]) == pytest.approx(3)
