"""The cases that compare the product with what users would otherwise write."""

import json
import os
import random
import shutil

from coverage import CoverageData

from nox_stages_agent.protocol import registry
from projects import REPOSITORY, Project
from speed.timing import at_most, difference, ratio, row

# What it takes for plain coverage.py to follow child processes, as the product does.
SAME_COVERAGE = '[tool.coverage.run]\nsource = ["{}"]\npatch = ["subprocess", "_exit", "fork", "execv"]\n'
HAND_WRITTEN = """
import nox
def tests(session, *command, combine=True):
    session.install("-e", ".", "--group=test", "coverage")
    session.run(*command)
    if combine:
        session.run("coverage", "combine")
PYTEST = ["coverage", "run", "-m", "pytest"]
@nox.session(venv_backend="uv")
def unit(session):
    tests(session, *PYTEST, "tests/unit", combine=not session.posargs)
@nox.session(venv_backend="uv")
def e2e(session):
    tests(session, *PYTEST, "tests/e2e")
@nox.session(venv_backend="uv")
def distributed(session):
    tests(session, "mpiexec", "-n", "2", *PYTEST, "tests/distributed")
"""
TOX_AND_HATCH = """
[tool.tox.env_run_base]
package = "editable"
dependency_groups = ["test"]
deps = ["coverage"]
commands = [["coverage", "run", "-m", "pytest"], ["coverage", "combine"]]
[tool.hatch.envs.hatch-test]
installer = "uv"
"""
TORCH = ["torch==2.13.0", "numpy"]
MPI_TESTS = "import calc, pytest\nfrom mpi4py import MPI\ncomm = MPI.COMM_WORLD\ncalc.one()\n"
GLOO_TESTS = """
import calc, pytest, torch, torch.distributed as dist
dist.init_process_group("gloo")
@pytest.mark.parametrize("number", range(40))
def test_sum(number):
    summed = torch.tensor([number * calc.one()])
    dist.all_reduce(summed)
    assert summed.item() == 2 * number
def teardown_module():
    dist.destroy_process_group()
"""


def needs_torch(case):
    def run(bench):
        if "STAGES_TEST_WHEELS" in os.environ:
            return case(bench)
        return [f"| {case.__name__} | not run: it needs the CPU torch of `ci/services.sh` | | | | | |"]

    run.__name__ = case.__name__
    return run


def programs_of(project):
    [programs] = project.root.glob(".nox/stages/envs/*/bin")
    return programs


def on_ranks(bench, name, launcher, tests, deps):
    settings = SAME_COVERAGE.format("calc") + f'[tool.nox-stages.stages.distributed]\nlauncher = "{launcher}"\n'
    project = Project(bench.home / name).make({"tests/distributed/test_it.py": tests}, settings, deps)
    bench.command(project, "nox", "-s", "install")()
    return project, programs_of(project)


def warm_unit(bench):
    files = {"by_hand.py": HAND_WRITTEN}
    for module in range(30):
        files[f"src/calc/part{module}.py"] = "".join(f"def add{n}(x):\n    return x + {n}\n" for n in range(10))
        tests = "".join(f"def test_{n}():\n    assert part.add{n}(1) == {n + 1}\n" for n in range(10))
        files[f"tests/unit/test_part{module}.py"] = f"from calc import part{module} as part\n{tests}"
    project = Project(bench.home / "warm").make(files, SAME_COVERAGE.format("calc") + TOX_AND_HATCH)
    project.write({".gitignore": ".tox\n.coverage*\n"}).commit()

    def peer(*words):
        def forget():
            for path in project.root.glob(".coverage*"):
                path.unlink()

        return bench.command(project, *words, before=forget, HATCH_DATA_DIR=str(bench.home / "hatch"))

    by_hand = ("nox", "-f", "by_hand.py", "--envdir", ".nox/by-hand", "-R", "-s", "unit")
    ours, *theirs = bench.turns(
        peer("nox", "-s", "unit"),
        peer(*by_hand),
        peer(*by_hand, "--", "uncombined"),
        peer("tox", "-e", "py"),
        peer("hatch", "test", "--cover-quiet"),
        rounds=2 * bench.rounds + 1,
    )
    targets = {
        "hand-written `nox -R`": 1.1,
        "the same, without `coverage combine`": None,
        "tox-uv": 1,
        "`hatch test --cover-quiet`": 1,
    }
    for (name, most), times in zip(targets.items(), theirs, strict=True):
        found = ratio(ours, times)
        target, met = (f"at most {most:.2f}x", found <= most) if most else ("none", None)
        yield row("Warm `nox -s unit`, 300 tests", name, ours, times, f"{found:.2f}x", target, met)


def cold_pipeline(bench):
    project = Project(bench.home / "cold").copy_of(REPOSITORY / "examples/trainer")
    project.write(
        {"by_hand.py": HAND_WRITTEN, "pyproject.toml": project.read("pyproject.toml") + SAME_COVERAGE.format("trainer")}
    )

    tests = "tests/distributed/test_parallel.py"  # less the one whose fixture only the product has
    project.write({tests: project.read(tests).partition("def test_every_rank")[0]})

    def cold(*words):
        def forget():
            shutil.rmtree(project.root / ".nox", ignore_errors=True)

        return bench.command(project, "nox", *words, "-s", "unit", "e2e", "distributed", before=forget)

    ours, theirs = bench.turns(cold(), cold("-f", "by_hand.py"))
    yield at_most(0.7, "Cold `unit e2e distributed`", "hand-written sessions", ours, theirs)


@needs_torch
def gloo(bench):
    project, programs = on_ranks(bench, "gloo", "local", GLOO_TESTS, TORCH)
    ours, theirs = bench.turns(
        bench.command(project, "nox", "-s", "distributed"),
        bench.command(project, programs / "torchrun", "--nproc-per-node=2", "-m", "coverage", "run", "-m", "pytest"),
    )
    yield at_most(0.85, "40 gloo tests, launcher `local`", "`torchrun`", ours, theirs)


def empty_tests(bench):
    tests = MPI_TESTS + "@pytest.mark.parametrize('number', range(1000))\ndef test_nothing(number):\n    pass\n"
    project, programs = on_ranks(bench, "empty", "mpirun", tests, ["mpich", "mpi4py"])
    ours, theirs = bench.turns(
        bench.command(project, "nox", "-s", "distributed"),
        bench.command(project, programs / "mpiexec", "-n", "2", programs / "coverage", "run", "-m", "pytest"),
    )
    more = difference(ours, theirs)  # seconds for a thousand are milliseconds for one
    yield row(
        "1,000 empty tests, 2 ranks", "`mpiexec`", ours, theirs, f"{more:+.2f} ms a test", "at most +2 ms", more <= 2
    )


def write_data(folder, count, branch):
    """Each process has run a random third of each of 300 files of 100 lines.

    coverage.py gets that as data files, and the product as the logs that a stage's processes write.
    """
    for name in ("data", "logs"):
        (folder / name).mkdir()
    rng = random.Random(0)
    for number in range(count):
        executed = {f"/project/module{n}.py": rng.sample(range(1, 101), 33) for n in range(300)}
        if branch:
            executed = {name: [(line, line + 1) for line in lines] for name, lines in executed.items()}
        data = CoverageData(folder / f"data/.coverage.{number}")
        (data.add_arcs if branch else data.add_lines)(executed)
        data.close()
        saved = json.dumps({"branch": branch, "executed": [["", executed]], "files": {}})
        registry.append(str(folder / f"logs/{number}"), (registry.DATA, saved))


# The steps of `coverage_data.collect`.
OUR_MERGE = """
from pathlib import Path
from nox_stages.coverage_data.union import Union
from nox_stages_agent.protocol import registry
everything, renamed = Union(), Union()
for path in Path("logs").iterdir():
    for saved in registry.Log(str(path)).all(registry.DATA):
        everything.add_saved(saved)
renamed.absorb(everything, str)
renamed.write(Path("ours.db"))
"""


def contents(path):
    data = CoverageData(path)
    data.read()
    return {name: (set(data.lines(name)), set(data.arcs(name) or ())) for name in data.measured_files()}


def merge(bench):
    for mode, least in (("lines", 4), ("branches", 1.5)):
        project = Project(bench.home / f"merge-{mode}")
        write_data(project.root, 500, branch=mode == "branches")
        ours, theirs = bench.turns(
            bench.command(project, "python", "-c", OUR_MERGE),
            bench.command(project, "coverage", "combine", "--keep", "data"),
            rounds=3 if mode == "lines" else 2,
        )
        assert contents(project.root / "ours.db") == contents(project.root / ".coverage")
        faster = ratio(theirs, ours)
        yield row(
            f"Merging 500 processes, {mode}",
            "`coverage combine --keep`",
            ours,
            theirs,
            f"{faster:.1f}x faster",
            f"at least {least}x",
            faster >= least,
        )


def listing(bench):
    project = (
        Project(bench.home / "listing").copy_of(REPOSITORY / "examples/trainer").write({"by_hand.py": HAND_WRITTEN})
    )
    ours, theirs = bench.turns(
        bench.command(project, "nox", "-l"), bench.command(project, "nox", "-l", "-f", "by_hand.py"), rounds=21
    )
    more = 1000 * difference(ours, theirs)
    yield row("`nox -l`", "a plain noxfile", ours, theirs, f"{more:+.0f} ms", "at most +100 ms", more <= 100)


HEADER = "| Work | Against | Ours | Theirs | Result | Target | |\n|---|---|---:|---:|---|---|---|"
CASES = [warm_unit, cold_pipeline, gloo, empty_tests, merge, listing]
