"""A short soak: one fault for each kind of victim."""

import sys

import pytest

import machine
from soak import faults
from soak.lane import Lane

FAULTS = [
    ("kill", "rank"),
    ("crash", "rank parent"),
    ("stop", "launcher"),
    ("kill", "supervisor"),
    ("kill", "Nox"),
    faults.FULL_DISK,
]


def test_no_promise_is_broken(tmp_path):
    machine.root()
    lane = Lane(tmp_path / "example", [sys.executable, "-m", "nox"])
    with lane.on_a_small_disk() as with_disk:
        if not with_disk:
            pytest.skip("needs to mount a tmpfs")
        lane.learn_what_is_right()
        for seed, fault in enumerate(FAULTS):
            _, broken, output = lane.suffer(fault, seed)
            assert not broken, f"{fault}:\n{output}"
