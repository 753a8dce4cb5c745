"""Small projects on disk, and real Nox runs in them."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from textwrap import dedent

REPOSITORY = Path(__file__).resolve().parents[2]
NOXFILE = "import nox_stages\n\nnox_stages.register()\n"
FUNCTIONS = ("one", "two", "three", "four", "five")
# Each function returns its own number from line 4n - 2, and `clamp` has a branch.
CALC = "".join(f"def {name}():\n    return {number}\n\n\n" for number, name in enumerate(FUNCTIONS, 1)) + (
    "def clamp(value):\n    if value < 0:\n        value = 0\n    return value\n"
)
PYPROJECT = """\
[build-system]
requires = ["flit_core"]
build-backend = "flit_core.buildapi"

[project]
name = "calc"
version = "1.0"
description = "A project to test on"

[dependency-groups]
test = {test}
"""
PASSING = "import calc\n\ndef test_one():\n    assert calc.one() == 1\n"
_MEASURED_NOX = Path(__file__).with_name("measured_nox.py")
_OUR_OWN_RUN = (
    "CI",
    "GITHUB_",
    "PYTEST_",
    "PYTHONPATH",
    "PYTHONHASHSEED",
    "VIRTUAL_ENV",
    "TORCHINDUCTOR",
    "TRITON",
    "FORCE_COLOR",
)


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


class Running:
    """A Nox in the background. Its output goes to a file, which a leaked child cannot hold open as it could a pipe."""

    def __init__(self, command, cwd, env, stdin):
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        pipes = {"stdin": subprocess.PIPE, "stdout": self._log, "stderr": self._log}
        self.process = subprocess.Popen(command, cwd=cwd, env=env, start_new_session=True, **pipes)
        with self.process.stdin as pipe:
            pipe.write(stdin.encode())

    @property
    def output(self):
        return os.pread(self._log.fileno(), 10**8, 0).decode(errors="replace")

    def finish(self, ok=True, within=240):
        """Checks how it ended, and returns what it printed."""
        try:
            status = self.process.wait(within)
        except subprocess.TimeoutExpired:
            self.process.kill()
            raise AssertionError(f"Nox was still running after {within} s:\n{self.output[-6000:]}") from None
        output = self.output
        self._log.close()
        assert (status == 0) == ok, f"Nox exited with {status}:\n{output[-6000:]}"
        assert "raised exception" not in output, f"a traceback in place of a message:\n{output[-6000:]}"
        return output


class Project:
    def __init__(self, root):
        self.root = root
        root.mkdir(parents=True, exist_ok=True)
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(_OUR_OWN_RUN)}
        self.env |= {"COLUMNS": "200", "NOX_STAGES_LEASES": str(root.parent / "leases"), "GLOO_SOCKET_IFNAME": "lo"}
        if wheels := os.environ.get("STAGES_TEST_WHEELS"):
            self.env["UV_FIND_LINKS"] = wheels

    def clear(self):
        for path in self.root.iterdir():
            if path.name != ".nox":
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        for kept_reports in self.root.glob(".nox/stages/*.db"):  # else a test may be given an earlier test's report
            kept_reports.unlink()

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(dedent(text), encoding="utf-8")
        return self

    def make(self, files, settings="", deps=()):
        """The package `calc` in src/, with `settings` at the end of its pyproject.toml."""
        pyproject = PYPROJECT.format(test=json.dumps(["pytest", *deps])) + dedent(settings)
        return self.write({"pyproject.toml": pyproject, "noxfile.py": NOXFILE, "src/calc/__init__.py": CALC, **files})

    def copy_of(self, folder):
        leftovers = shutil.ignore_patterns(".nox", "stage-results", "__pycache__", ".*_cache")
        shutil.copytree(folder, self.root, ignore=leftovers, dirs_exist_ok=True)
        return self

    def git(self, *words):
        author = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
        return subprocess.check_output(["git", *author, *words], cwd=self.root, text=True, timeout=60).strip()

    def commit(self):
        """Commits everything, in a new repository if need be. Returns the commit's id."""
        if not (self.root / ".git").exists():
            self.git("init", "--quiet", "--initial-branch=main")
            (self.root / ".git/info/exclude").write_text(".nox\n__pycache__\n")
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message=A change")
        return self.git("rev-parse", "HEAD")

    def start(self, *words, stdin="", **env):
        nox = [_MEASURED_NOX] if os.environ.get("STAGES_TEST_MEASURE_SUPERVISORS") else ["-m", "nox"]
        return Running([sys.executable, *nox, *words], self.root, self.env | env, stdin)

    def nox(self, *words, ok=True, within=240, stdin="", **env):
        return self.start(*words, stdin=stdin, **env).finish(ok, within)

    def run_pasted(self, stage, *words, **env):
        """Runs the command that `explain` gives, and returns what it printed."""
        output = self.nox("-s", "explain", "--", stage, "--stage-json", *words, **env)
        [plan] = json.loads(output[output.index("[\n") : output.rindex("]") + 1])
        return Running(["sh", "-c", plan["paste"]], self.root, self.env | env, "").finish()

    def read(self, name):
        return (self.root / name).read_text(encoding="utf-8")

    def folders(self, stage):
        return sorted(self.root.glob(f"stage-results/runs/{stage}_py*"))

    def run(self, stage):
        """The record of the stage's only run."""
        [folder] = self.folders(stage)
        return json.loads((folder / "run.json").read_text(encoding="utf-8"))

    def outcomes(self, stage):
        """By the test's name without its file."""
        pairs = [(test["id"].rpartition("::")[2], test["outcome"]) for test in self.run(stage)["tests"]]
        assert len(dict(pairs)) == len(pairs), f"a name is there twice: {pairs}"
        return dict(pairs)

    def ran(self, stage):
        """The names of the tests whose results were not reused."""
        return {test["id"].rpartition("::")[2] for test in self.run(stage)["tests"] if not test.get("reused")}

    def report(self, name="coverage.json"):
        return json.loads(self.read(f"stage-results/report/{name}"))

    def covered(self, name="coverage.json"):
        """Which of `FUNCTIONS` ran, according to the report."""
        lines = self.report(name)["files"]["src/calc/__init__.py"]["executed_lines"]
        return {name for number, name in enumerate(FUNCTIONS, 1) if 4 * number - 2 in lines}

    def stored_text(self):
        """All that is under stage-results."""
        paths = (path for path in (self.root / "stage-results").rglob("*") if path.is_file())
        return "\n".join(path.read_text(errors="replace") for path in paths)

    def survivors(self):
        """The processes that were started in this project and still live."""
        found = []
        for link in Path("/proc").glob("[0-9]*/cwd"):
            with suppress(OSError):
                if link.readlink().is_relative_to(self.root):
                    found.append(int(link.parent.name))
        return found

    def end_survivors(self):
        for pid in self.survivors():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
