"""What it costs when one rank fails while the other waits in a collective."""

from projects import Project
from speed import peers
from speed.peers import TORCH, needs_torch
from speed.timing import difference, row

HEADER = peers.HEADER
_MOST_SECONDS = 3
_SETTINGS = '[tool.nox-stages.stages.distributed]\nlauncher = "local"\nenv.FAILING_RANK = "{rank}"\n'
_TESTS = """
import os, calc, torch, torch.distributed as dist
dist.init_process_group("gloo")
def test_uneven():
    assert os.environ["RANK"] != os.environ["FAILING_RANK"]
    dist.all_reduce(torch.ones(calc.one()))
def test_afterwards():
    dist.all_reduce(torch.ones(calc.one()))
"""


@needs_torch
def failed_rank(bench):
    failing, passing = (
        Project(bench.home / f"failing-rank-{rank}").make(
            {"tests/distributed/test_it.py": _TESTS}, _SETTINGS.format(rank=rank), TORCH
        )
        for rank in ("1", "none")
    )
    work = "One rank fails while the other waits in a collective"
    for name, selection in ((work, "uneven"), ("The same, and fresh ranks run a further test", "test")):
        words = ("nox", "-s", "distributed", "--", "-k", selection)
        ours, theirs = bench.turns(bench.command(failing, *words, ok=False), bench.command(passing, *words))
        extra = difference(ours, theirs)
        target = f"at most +{_MOST_SECONDS} s"
        yield row(name, "a run in which it passes", ours, theirs, f"{extra:+.1f} s", target, extra <= _MOST_SECONDS)


CASES = [failed_rank]
