"""Every rank runs each of these tests, together with the others."""

import pytest
from mpi4py import MPI
from trainer import parallel
from trainer.data import line_samples
from trainer.model import Line

WORLD = MPI.COMM_WORLD
SAMPLES = line_samples(11, slope=2, offset=5)


def test_ranks_end_with_the_same_model():
    model = parallel.train(WORLD, SAMPLES, Line(), steps=5)
    assert WORLD.size > 1
    assert set(WORLD.allgather(model)) == {model}


def test_sharing_the_work_does_not_change_the_result():
    alone = parallel.train(MPI.COMM_SELF, SAMPLES, Line(), steps=5)
    assert parallel.train(WORLD, SAMPLES, Line(), steps=5) == pytest.approx(alone)


def test_every_rank_gets_the_checkpoint_of_rank_0(shared_tmp_path):
    parallel.save(WORLD, Line(slope=WORLD.rank + 7), shared_tmp_path / "model.json")
    assert parallel.load(WORLD, shared_tmp_path / "model.json") == Line(slope=7)
