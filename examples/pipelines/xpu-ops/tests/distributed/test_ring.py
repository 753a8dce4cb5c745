import os

from xpu_ops import ring_neighbours


def test_the_ring_closes():
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    after = ring_neighbours(rank, size)[1]
    assert ring_neighbours(after, size)[0] == rank


def test_each_rank_has_a_card_and_the_vendors_switch():
    assert len(os.environ["ZE_AFFINITY_MASK"].split(",")) == int(os.environ["WORLD_SIZE"])
    assert (os.environ["BACKEND"], os.environ["USE_CCL_V2"]) == ("xccl", "1")
