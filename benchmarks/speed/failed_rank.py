"""What it costs when one rank fails while the other waits in a collective."""

from speed import peers
from speed.peers import MPI_TESTS, TORCH, needs_torch, on_ranks
from speed.timing import difference, row

HEADER = peers.HEADER
_MOST_SECONDS = 3
_ON_GLOO = """
import calc, torch, torch.distributed as dist
dist.init_process_group("gloo")
rank, all_reduce = dist.get_rank(), lambda: dist.all_reduce(torch.ones(calc.one()))
"""
_ON_MPI = MPI_TESTS + "rank, all_reduce = comm.rank, lambda: comm.allreduce(1)\n"
_TESTS = """
import os
def test_uneven():
    assert str(rank) != os.environ["FAILING_RANK"]
    all_reduce()
def test_afterwards():
    all_reduce()
"""


def _rows(bench, project, library):
    work = f"One rank fails while the other waits in a collective of {library}"
    for name, selection in ((work, "uneven"), ("The same, and fresh ranks run a further test", "test")):
        words = ("nox", "-s", "distributed", "--", "-k", selection, "--stage-env")
        ours, theirs = bench.turns(
            bench.command(project, *words, "FAILING_RANK=1", ok=False),
            bench.command(project, *words, "FAILING_RANK=none"),
        )
        extra = difference(ours, theirs)
        target = f"at most +{_MOST_SECONDS} s"
        yield row(name, "a run in which it passes", ours, theirs, f"{extra:+.1f} s", target, extra <= _MOST_SECONDS)


@needs_torch
def failed_gloo_rank(bench):
    project, _ = on_ranks(bench, "fails-on-gloo", "local", _ON_GLOO + _TESTS, TORCH)
    yield from _rows(bench, project, "gloo")


def failed_mpi_rank(bench):
    project, _ = on_ranks(bench, "fails-on-mpi", "mpirun", _ON_MPI + _TESTS, ["mpich", "mpi4py"])
    yield from _rows(bench, project, "MPICH")


CASES = [failed_gloo_rank, failed_mpi_rank]
