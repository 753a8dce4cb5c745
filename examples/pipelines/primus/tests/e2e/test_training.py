import os
import subprocess
import sys

import pytest

RANKS = 8


def start(rank):
    env = os.environ | {"RANK": str(rank), "WORLD_SIZE": str(RANKS)}
    return subprocess.Popen([sys.executable, "-m", "pretrain.trainer"], env=env, stdout=subprocess.PIPE)


def test_eight_ranks_find_the_mean():
    ranks = [start(rank) for rank in range(RANKS)]
    estimates = [float(rank.communicate(timeout=300)[0]) for rank in ranks]
    assert sum(estimates) / RANKS == pytest.approx(31.5)
