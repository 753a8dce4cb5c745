"""The public projects, each in one environment that plain pytest, pytest-testmon and the stage share.

Before adding a project or raising a version, read its tests: none may use the network.
"""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from xml.etree import ElementTree

from installed import unpack_sdist, uv
from parity import outcomes
from projects import NOXFILE, Project, Running


@dataclass(frozen=True)
class Subject:
    name: str
    version: str  # empty if it has no sdist, and is cloned from the path that `--checkout` gives
    source: str  # the folder that is mutated and measured
    tests: tuple[str, ...] = ("tests",)
    mutations: int = 100
    requirements: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    ranks: int = 0
    pytest_args: tuple[str, ...] = ()
    preload: tuple[str, ...] = ()


SUBJECTS = [
    Subject(
        "pylops-mpi",
        "0.8.0",
        "pylops_mpi",
        tuple(f"tests/test_{name}.py" for name in ("blockdiag", "distributedarray", "stack", "stackedarray")),
        10,
        ("mpich", "pytest<9", "pytest-mpi"),
        {"OMP_NUM_THREADS": "1"},
        ranks=2,
        pytest_args=("--with-mpi",),
    ),
    Subject(
        "tensordict",
        "",
        "tensordict",
        (
            *(f"test/tensordict/test_{name}.py" for name in ("errors", "nameddims", "repr")),
            "test/tensorclass/test_typedtensordict.py",
            *(f"test/utils/test_utils_{name}_split.py" for name in ("key_json", "options")),
        ),
        20,
        ("torch==2.13.0",),
        {"OMP_NUM_THREADS": "1"},
        preload=("torch",),
    ),
    Subject("itsdangerous", "2.2.0", "src/itsdangerous", requirements=("freezegun",)),
    Subject("jinja2", "3.1.6", "src/jinja2", requirements=("trio",), mutations=80),
    Subject("toolz", "1.2.0", "toolz", ("toolz/tests", "toolz/sandbox/tests"), 150),
    Subject("tomlkit", "0.15.3", "tomlkit", requirements=("pyyaml",), mutations=40),
    Subject(
        "einops",
        "0.8.2",
        "einops",
        tuple(f"einops/tests/test_{name}.py" for name in ("einsum", "examples", "packing", "parsing", "other")),
        100,
        ("numpy",),
        {"EINOPS_TEST_BACKENDS": "numpy"},
    ),
]
_SETTINGS = """
[tool.nox-stages]
python = {python}
install.mode = "existing"
report.source = [{source}]
test-timeout = 60

[tool.nox-stages.stages.unit]
tests = {tests}
pytest-args = {args}
preload = {preload}
matrix.processes = ["one", "many"]
matrix.include = [{{ processes = "many", isolate = "file" }}]
"""
ONE_PROCESS, ISOLATED = "one", "many"
_ON_EACH_RANK = 'exec python -m pytest --junitxml="$JUNIT/rank-$PMI_RANK.xml" "$@"'


def _without_rank(test):
    """pylops-mpi appends it to each id."""
    return re.sub(r"\[Rank \d+\]$", "", test)


class TimedOut(Exception):
    pass


class Checkout:
    def __init__(self, subject, folder, tools, *, python=sys.executable, root=None):
        self.subject, self.folder, self._tools = subject, folder, tools
        self._programs = folder / "env/bin"
        (folder / "tmp").mkdir(parents=True)
        self.project = Project(root or unpack_sdist(tools, subject.name, subject.version, folder))
        self.project.env |= subject.env | {"TMPDIR": str(folder / "tmp"), "TESTMON_DATAFILE": str(folder / "testmon")}
        self.project.env.pop("PYTHONDONTWRITEBYTECODE", None)
        uv("venv", "--no-project", f"--python={python}", folder / "env")
        packages = ["pytest", "coverage", "pytest-testmon", *subject.requirements, "--editable", self.project.root]
        if wheels := os.environ.get("STAGES_TEST_WHEELS"):
            packages.append(f"--find-links={wheels}")
        uv("pip", "install", "--no-config", f"--python={folder / 'env'}", "--compile-bytecode", *packages)
        self.add_settings()

    def add_settings(self):
        subject = self.subject
        values = {"python": str(self._programs / "python"), "source": subject.source, "tests": subject.tests}
        values["args"] = ["--tb=no", *subject.pytest_args]
        values["preload"] = subject.preload
        lines = [f"env.{name} = {json.dumps(value)}" for name, value in subject.env.items()]
        lines += ['launcher = "mpirun"', f"world-size = {subject.ranks}"] if subject.ranks else []
        with open(self.project.root / "pyproject.toml", "a", encoding="utf-8") as pyproject:
            pyproject.write(_SETTINGS.format_map({name: json.dumps(value) for name, value in values.items()}))
            pyproject.write("\n".join(lines) + "\n")
        self.project.write({"noxfile.py": NOXFILE})

    def _run(self, command, env, limit):
        """Returns the seconds that it took."""
        began = time.perf_counter()
        # A mutation may turn a loop into one that fills the memory.
        running = Running(["prlimit", "--data=4000000000", *command], self.project.root, self.project.env | env, "")
        try:
            self.status = running.process.wait(limit)
        except subprocess.TimeoutExpired:
            raise TimedOut from None
        finally:
            seconds = time.perf_counter() - began
            running.process.kill()
            self.project.end_survivors()
            self.output = running.output
        return seconds

    def pytest(self, *args, limit=600):
        """Plain pytest. Returns each test's worst outcome on any rank, by its JUnit name."""
        for old in self.folder.glob("rank-*.xml"):
            old.unlink()
        launcher = [self._programs / "mpirun", "-n", str(self.subject.ranks)] if self.subject.ranks else []
        words = ["sh", "-c", _ON_EACH_RANK, "sh", "--tb=no", "--continue-on-collection-errors", *args]
        env = {"PATH": f"{self._programs}{os.pathsep}{os.environ['PATH']}", "JUNIT": str(self.folder)}
        self.seconds = self._run([*launcher, *words, *self.subject.pytest_args, *self.subject.tests], env, limit)
        results = outcomes.Results()
        for text in (path.read_bytes() for path in self.folder.glob("rank-*.xml")):
            with suppress(ElementTree.ParseError):  # the launcher killed that rank
                for test, outcome in outcomes.from_junit(text).outcomes.items():
                    results.add(_without_rank(test), outcome, "")
        return results.outcomes

    def nox(self, *words, limit=600):
        self.seconds = self._run([self._tools / "nox", *words], {}, limit)
        return self.seconds

    def stage(self, variant, *args, limit=900):
        """Returns the record's tests, by their JUnit names."""
        self.nox("-s", f"unit(processes='{variant}')", "--", *args, limit=limit)
        [folder] = (folder for folder in self.project.folders("unit") if folder.name.endswith(variant))
        return {junit_name(test["id"]): test for test in json.loads((folder / "run.json").read_text())["tests"]}

    def chosen(self, variant, option):
        """The JUnit names of the recorded tests that the stage would run, or None for all."""
        self.nox("-s", "explain", "--", f"unit(processes='{variant}')", option, "--stage-json")
        [plan] = json.loads(self.output[self.output.index("[\n") : self.output.rindex("]") + 1])
        return None if "every test" in plan["affected"] else set(map(junit_name, plan["affected"]))


def junit_name(test):
    return _without_rank(outcomes.dotted(test))


def clone(repository, folder):
    subprocess.run(["git", "clone", "--quiet", repository, folder / "project"], check=True, timeout=600)
    return folder / "project"
