"""Lanes in which the tests are forks of warm interpreters: under plain `nox`, and under `watch`."""

import signal
import subprocess
from itertools import count

from projects import Running, eventually
from soak.lane import HANG_SECONDS, Lane

_SETTINGS = 'preload = ["numpy"]\ninstall.packages = ["numpy"]\n'
_ON_RANKS = """
    import os, time
    import numpy, pytest
    from trainer.data import line_samples, share

    @pytest.mark.parametrize("count", [5, 11, 40])
    def test_the_shares_add_up(shared_tmp_path, count):
        rank, samples = int(os.environ["RANK"]), line_samples(count, slope=2, offset=5)
        (shared_tmp_path / f"{rank}-{len(share(samples, rank, 2))}").touch()
        while len(names := os.listdir(shared_tmp_path)) < 2:
            time.sleep(0.01)
        time.sleep(0.1)
        assert numpy.sum([int(name[2:]) for name in names]) == count
"""
_IDLE = "quits)\n"


class PreloadLane(Lane):
    """MPI cannot be forked, so the ranks are `local` and meet in a folder."""

    name = "preload"
    victims = ("fork", "warm interpreter", "supervisor", "Nox")
    can_use_hosts = False

    def __init__(self, folder, nox):
        super().__init__(folder, nox)
        settings = self._project.read("pyproject.toml").replace('"mpirun"', '"local"').replace("fail-under = 95", "")
        self._project.write({"pyproject.toml": settings + _SETTINGS, "tests/distributed/test_parallel.py": _ON_RANKS})


class _Save:
    """What follows one save, as `lane.Call`."""

    def __init__(self, watch, project, text):
        self._watch, self._project, self.process = watch, project, watch.process
        self._before = len(watch.output)
        project.write({"tests/conftest.py": text})

    @property
    def output(self):
        return self._watch.output[self._before :]

    def is_over(self):
        return self.process.poll() is not None or self.output.endswith(_IDLE)

    def wait(self):
        if not eventually(self.is_over, HANG_SECONDS):
            raise subprocess.TimeoutExpired("watch", HANG_SECONDS)
        verdicts = [line for line in self.output.splitlines() if "(stage-results/runs/" in line]
        statuses = [self._project.run(stage)["status"] for stage in ("unit", "e2e", "distributed") if verdicts]
        return len(verdicts) >= 3 and statuses == ["passed"] * 3


class WatchLane(PreloadLane):
    """Each run follows a save that affects every test. A `watch` that outlives a fault must get the next right."""

    name = "watch"

    def __init__(self, folder, nox):
        super().__init__(folder, nox)
        self._watch, self._saves = None, count(1)

    def _is_running(self):
        return self._watch is not None and self._watch.process.poll() is None

    def _start(self):
        if not self._is_running():
            words = [*self._nox, "-s", "watch", "--", "unit", "e2e", "distributed"]
            self._watch = watch = Running(words, self._project.root, self._project.env, "")
            assert eventually(lambda: watch.output.endswith(_IDLE), HANG_SECONDS), watch.output
        return _Save(self._watch, self._project, f"assert {next(self._saves)}\n")

    def _plant(self, is_planted):
        """That is a save too."""
        starts_a_run = self._is_running() and is_planted != (self._project.root / "planted").exists()
        before = starts_a_run and len(self._watch.output)
        super()._plant(is_planted)
        if starts_a_run:
            eventually(lambda: self._watch.output[before:].endswith(_IDLE) or not self._is_running(), HANG_SECONDS)

    def end(self):
        if self._is_running():
            self._watch.process.send_signal(signal.SIGINT)
        return super().end()
