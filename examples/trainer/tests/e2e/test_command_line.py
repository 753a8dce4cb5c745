import subprocess
import sys


def trainer(*words):
    return subprocess.check_output([sys.executable, "-m", "trainer", *words], text=True, timeout=60)


def test_learns_the_line(tmp_path):
    assert trainer(tmp_path / "model.json") == "y = 3.00 x -1.00\n"


def test_resumes_from_its_checkpoint(tmp_path):
    in_one_go = trainer(tmp_path / "whole.json", "--steps=4")
    trainer(tmp_path / "halves.json", "--steps=2")
    assert trainer(tmp_path / "halves.json", "--steps=2") == in_one_go
