"""A short soak: one fault for each kind of victim."""

import sys

import pytest

import machine
from soak import faults
from soak.forked import WatchLane
from soak.lane import Lane

pytestmark = pytest.mark.slow

FAULTS = [
    ("kill", "rank"),
    ("crash", "rank parent"),
    ("stop", "launcher"),
    ("kill", "supervisor"),
    ("kill", "Nox"),
    faults.FULL_DISK,
]


@pytest.mark.parametrize(
    ("case", "chosen"),
    [(Lane, FAULTS), (WatchLane, [("stop", "warm interpreter"), ("kill", "Nox")])],
    ids=["mpirun", "watch"],
)
def test_no_promise_is_broken(tmp_path, case, chosen):
    machine.root()
    lane = case(tmp_path / "example", [sys.executable, "-m", "nox"])
    with lane.on_a_small_disk() as with_disk:
        if not with_disk:
            pytest.skip("needs to mount a tmpfs")
        lane.learn_what_is_right()
        for seed, fault in enumerate(chosen):
            _, broken, output = lane.suffer(fault, seed)
            assert not broken, f"{fault}:\n{output}"
