import os

from tracer import fold, trace


def test_each_rank_folds_its_own_offset():
    offset = trace(lambda rank: rank * 16, "rank")
    assert fold(offset, rank=int(os.environ["RANK"])) == {"0": 0, "1": 16}[os.environ["RANK"]]
