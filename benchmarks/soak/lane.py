"""One copy of the example, run under one fault after another, with a check of every promise after each."""

import json
import os
import random
import subprocess
import time
from contextlib import contextmanager, nullcontext

from coverage import CoverageData

from hosts import MPIRUN, alone_on_the_hosts
from projects import REPOSITORY, Project, Running, eventually
from soak import faults

PROMISES = ("false green", "hang", "process left", "half-written result", "traceback", "next run failed")
_LIMITS = "[tool.nox-stages]\ntest-timeout = 20\ncollect-timeout = 20\n"
_PLANTED = (
    "import os\n\ndef test_planted():\n    assert not (os.path.exists('planted') and os.environ['RANK'] == '1')\n"
)
HANG_SECONDS = 180


def lines_in(path):
    data = CoverageData(path)
    data.read()
    return {name: sorted(data.lines(name)) for name in data.measured_files()}


class Call(Running):
    """A run that lasts as long as Nox."""

    def is_over(self):
        return self.process.poll() is not None

    def wait(self):
        """Returns whether it ended green."""
        return self.process.wait(HANG_SECONDS) == 0


class Lane:
    name = "mpirun"
    victims = ("rank", "rank parent", "launcher", "supervisor", "Nox")
    can_use_hosts = True

    def __init__(self, folder, nox):
        self._nox = nox
        self._hosts = None
        self._project = project = Project(folder).copy_of(REPOSITORY / "examples/trainer")
        settings = project.read("pyproject.toml").replace("test-timeout = 60\n", "") + _LIMITS
        project.write({"pyproject.toml": settings, "tests/distributed/test_planted.py": _PLANTED})
        # In a shared one, pytest may spend longer than the limits on deleting what other projects left.
        scratch = folder.with_name(f"{folder.name}-tmp")
        scratch.mkdir()
        project.env["TMPDIR"] = str(scratch)
        self._results = folder / "stage-results"
        self._results.mkdir()

    @contextmanager
    def on_a_small_disk(self):
        """Gives whether the results could be put on a disk of their own, which takes root."""
        command = ["mount", "-t", "tmpfs", "-o", "size=16m", "soak", self._results]
        mounted = os.geteuid() == 0 and subprocess.call(command, timeout=60) == 0
        try:
            yield mounted
        finally:
            if mounted:
                subprocess.check_call(["umount", "--lazy", self._results], timeout=60)

    @contextmanager
    def _on_two_hosts(self):
        """The ranks run on the test hosts. A cut link stays so until the end."""
        settings = self._project.read("pyproject.toml")
        with alone_on_the_hosts() as hosts:
            self._hosts = hosts
            self._project.write({"pyproject.toml": settings.replace('launcher = "mpirun"\n', MPIRUN)})
            try:
                yield
            finally:
                self._hosts = None
                self._project.write({"pyproject.toml": settings})

    def _start(self):
        login = self._hosts.login if self._hosts else ()
        return Call([*login, *self._nox], self._project.root, self._project.env, "")

    def _plant(self, is_planted):
        path = self._project.root / "planted"
        path.touch() if is_planted else path.unlink(missing_ok=True)

    def _is_running(self):
        """Whether Nox rightly lives on after a run."""
        return False

    def end(self):
        """Returns whether no process was left."""
        is_clean = eventually(lambda: not self._project.survivors(), 30)
        self._project.end_survivors()
        return is_clean

    def _passed_runs(self):
        """The tests and covered lines of each run that claims to have passed."""
        found = {}
        for path in self._results.glob("runs/*/run.json"):
            run = json.loads(path.read_text())
            if run["status"] == "passed":
                tests = sorted((test["id"], test["outcome"]) for test in run["tests"])
                found[run["stage"]] = (
                    tests,
                    lines_in(path.parent / "coverage.db"),
                    (path.parent / "junit.xml").read_text().count("<testcase"),
                )
        return found

    def learn_what_is_right(self):
        """From cold starts."""
        Running([*self._nox, "--", "--stage-no-preload"], self._project.root, self._project.env, "").finish()
        self._right = self._passed_runs()
        assert len(self._right) == 3
        output = self._run_cleanly()
        assert "starting cold" not in output, output

    def _run_cleanly(self):
        run, began = self._start(), time.monotonic()
        assert run.wait() and "raised exception" not in run.output, run.output
        self._usual_seconds = time.monotonic() - began
        assert self._passed_runs() == self._right
        return run.output

    def _results_are_whole(self):
        report = self._results / "report"
        try:
            if report.exists():
                assert (report / "summary.md").read_text().endswith("\n")
                assert not (report / "coverage.json").exists() or self._project.report()["totals"]
            return all(self._right[stage] == found for stage, found in self._passed_runs().items())
        except Exception:  # whatever cannot be read is not whole
            return False

    def _struck(self, fault, rng):
        """A Nox that was hit by the fault while it ran."""
        for _ in range(30):
            nox = self._start()
            if faults.strike(nox, fault, self._results, rng, self._usual_seconds, self._hosts):
                return nox
            nox.wait()
        raise AssertionError(f"{fault} never found its victim")

    def suffer(self, fault, seed):
        """Returns whether Nox ended green, the promises that were broken, and its output."""
        rng, broken = random.Random(seed), []
        # Half of the runs hold a test that fails on one rank, which no fault may hide.
        planted = rng.random() < 0.5
        self._plant(planted)
        with self._on_two_hosts() if fault == faults.CUT_LINK else nullcontext():
            nox = self._struck(fault, rng)
            try:
                green = nox.wait()
            except subprocess.TimeoutExpired:
                green = False
                broken.append("hang")
            if ("hang" in broken or not self._is_running()) and not self.end():
                broken.append("process left")
        output = nox.output
        if green and (planted or self._passed_runs() != self._right):
            broken.append("false green")
        if not self._results_are_whole():
            broken.append("half-written result")
        if "raised exception" in output:
            broken.append("traceback")
        (self._results / faults.FILLER).unlink(missing_ok=True)
        self._plant(False)
        try:
            if (
                self._is_running() and fault[0] == "stop"
            ):  # what was idle when it was stopped can only fail the next run
                self._start().wait()
            self._run_cleanly()
        except (AssertionError, subprocess.TimeoutExpired) as error:
            broken.append("next run failed")
            output += f"\nThe next run: {error}"
        if not self.end():
            broken.append("process left")
        return green, broken, output
