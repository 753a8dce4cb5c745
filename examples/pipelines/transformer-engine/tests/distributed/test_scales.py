import os
import subprocess
import sys


def test_the_largest_scale_of_all_ranks_is_the_global_one():
    command = [sys.executable, "-m", "quantize", "1", "-254", "127", "3"]
    ranks = [
        subprocess.Popen(command, env=os.environ | {"RANK": str(rank)}, stdout=subprocess.PIPE)
        for rank in range(int(os.environ["WORLD_SIZE"]))
    ]
    assert max(float(rank.communicate(timeout=300)[0]) for rank in ranks) == 2
