"""The cases at the size of real ML projects: torch, a few hundred files, and the edit loop."""

import json
import shutil
import time
from contextlib import suppress
from itertools import count

from installed import unpack_sdist
from projects import NOXFILE, Project, Running
from speed import peers
from speed.peers import TORCH, needs_torch, programs_of
from speed.timing import at_most

ONE_TORCH_TEST = "import calc, torch\ndef test_it():\n    assert torch.ones(2).sum() == 2 * calc.one()\n"
ON_TWO_RANKS = """
import calc, torch, torch.distributed as dist
def test_it():
    dist.init_process_group("gloo")
    dist.all_reduce(summed := torch.ones(1))
    dist.destroy_process_group()
    assert summed.item() == 2 * calc.one()
"""
PRELOAD = '[tool.nox-stages]\npreload = ["torch"]\n'
TIMES_CHILDREN = """
import calc, json, subprocess, sys, time
def test_it():
    times = {}
    for name, args in (("script", ["/tmp-script"]), ("library", ["-c", "import iniconfig"])):
        times[name] = []
        for _ in range(10):
            began = time.perf_counter()
            subprocess.run([sys.executable, *args], check=True)
            times[name].append(time.perf_counter() - began)
    json.dump(times, open("times.json", "w"))
    assert calc.one()
"""
HEADER = peers.HEADER


@needs_torch
def cold_torch(bench):
    files = {"tests/unit/test_it.py": ONE_TORCH_TEST, "by_hand.py": peers.HAND_WRITTEN}
    project = Project(bench.home / "cold-torch").make(files, peers.SAME_COVERAGE.format("calc"), TORCH)

    def cold(*words):
        return bench.command(
            project,
            "nox",
            *words,
            "-s",
            "unit",
            before=lambda: shutil.rmtree(project.root / ".nox", ignore_errors=True),
        )

    theirs, ours = bench.turns(cold("-f", "by_hand.py"), cold())
    yield at_most(1.1, "Cold `nox -s unit` with torch", "a hand-written uv session", ours, theirs)


def warm_itsdangerous(bench):
    root = unpack_sdist(bench.programs, "itsdangerous", "2.2.0", bench.home / "itsdangerous")
    by_hand = """
        import nox
        @nox.session(venv_backend="uv")
        def unit(session):
            session.install("-e", ".", "-r", "requirements/tests.txt", "coverage")
            session.run("coverage", "run", "-m", "pytest")
    """
    project = Project(root).write({"noxfile.py": NOXFILE, "by_hand.py": by_hand, ".gitignore": ".coverage\n"})
    project.commit()
    ours, theirs = bench.turns(
        bench.command(project, "nox", "-s", "unit"),
        bench.command(project, "nox", "-f", "by_hand.py", "--envdir", ".nox/by-hand", "-R", "-s", "unit"),
        rounds=4 * bench.rounds + 1,
    )
    yield at_most(1.05, "Warm `nox -s unit` on itsdangerous", "`nox -R` with `coverage run`", ours, theirs)


def child_python(bench):
    script = bench.home / "script.py"
    script.write_text("print\n")
    tests = TIMES_CHILDREN.replace('"/tmp-script"', repr(str(script)))
    project = Project(bench.home / "child").make({"tests/unit/test_it.py": tests})
    bench.command(project, "nox", "-s", "install")()

    def timed(*words):
        run = bench.command(project, *words)
        return lambda: run() and json.loads(project.read("times.json"))

    rounds = bench.turns(timed("nox", "-s", "unit"), timed(programs_of(project) / "python", "-m", "pytest"))
    for name, work in (("script", "runs a script from elsewhere"), ("library", "imports a small library")):
        ours, theirs = ([seconds for one in side for seconds in one[name]] for side in rounds)
        yield at_most(3, f"A child Python that {work}", "the same outside a stage", ours, theirs)


def _module(number):
    """160 lines."""
    body = (
        "    total = x + {n}\n    if total % 2:\n        total *= 3\n    for step in range(2):\n        total += step\n"
    )
    return "".join(f"def f{n}(x):\n{body.format(n=n + number)}    return total\n\n" for n in range(20))


def report(bench):
    files = {f"src/calc/p{n // 20}/m{n}.py": _module(n) for n in range(400)}
    files |= {f"src/calc/p{n}/__init__.py": "" for n in range(20)}
    files["tests/unit/test_it.py"] = """
        import importlib
        def test_it():
            for number in range(400):
                module = importlib.import_module(f"calc.p{number // 20}.m{number}")
                assert all(getattr(module, f"f{n}")(n + 1) for n in range(15))
    """
    project = Project(bench.home / "report").make(files, '[tool.coverage.run]\nsource = ["calc"]\nbranch = true\n')
    project.commit()
    bench.command(project, "nox", "-s", "unit")()

    def forget():
        for path in project.root.glob(".nox/stages/*.db"):
            path.unlink()
        shutil.rmtree(project.root / "htmlcov", ignore_errors=True)

    def ours(before=None):
        return bench.command(project, "nox", "-s", "coverage-report", before=before)

    three = "coverage html && coverage xml && coverage json"
    by_hand = bench.command(project, "sh", "-c", three, before=forget, COVERAGE_FILE="stage-results/report/coverage.db")
    first, theirs = bench.turns(ours(forget), by_hand, rounds=3)
    yield at_most(1, "`coverage-report`, 400 files, 64,000 lines", "`coverage html`, `xml`, `json`", first, theirs)
    [same] = bench.turns(ours(), rounds=3)
    yield at_most(0.1, "The same again, with nothing changed", "the first", same, first)


def _from_save_to_verdict(bench, project, stage, by_hand):
    env = bench.variables(project)
    watch = Running([bench.programs / "nox", "-s", "watch", "--", stage], project.root, env, "")
    edits = count(1)

    def until_waiting(times):
        deadline = time.monotonic() + 600
        while watch.output.count("stages > watching") < times:
            assert time.monotonic() < deadline and watch.process.poll() is None, watch.output
            time.sleep(0.005)

    def save():
        time.sleep(0.5)
        number, before = next(edits), len(watch.output)
        began = time.perf_counter()
        project.write({"src/calc/__init__.py": f"def one():\n    return {number} // {number}\n"})
        while "1 passed (stage-results" not in watch.output[before:]:
            assert time.perf_counter() < began + 600, watch.output
            time.sleep(0.005)
        seconds = time.perf_counter() - began
        until_waiting(number + 1)
        return seconds

    try:
        until_waiting(1)
        return bench.turns(save, bench.command(project, programs_of(project) / by_hand[0], *by_hand[1:]))
    finally:
        with suppress(ProcessLookupError):
            watch.process.terminate()  # a background job ignores Ctrl-C
        watch.finish()


@needs_torch
def watch(bench):
    files = {"tests/unit/test_it.py": ONE_TORCH_TEST, "tests/distributed/test_ranks.py": ON_TWO_RANKS}
    settings = PRELOAD + 'stages.distributed.launcher = "local"\n'
    project = Project(bench.home / "watch").make(files, settings, TORCH)
    project.commit()
    times = _from_save_to_verdict(bench, project, "unit", ["pytest", "tests/unit"])
    yield at_most(0.25, "From a save to the verdict, one torch test", "cold `pytest`", *times)
    on_ranks = ["torchrun", "--nproc-per-node=2", "-m", "pytest", "tests/distributed"]
    times = _from_save_to_verdict(bench, project, "distributed", on_ranks)
    yield at_most(0.3, "The same on two ranks", "`torchrun -m pytest`", *times)


@needs_torch
def flaky(bench):
    project = Project(bench.home / "flaky").make({"tests/unit/test_it.py": ONE_TORCH_TEST}, PRELOAD, TORCH)
    bench.command(project, "nox", "-s", "unit")()
    words = ("nox", "-s", "flaky", "--", "unit")
    ours, theirs = bench.command(project, *words), bench.command(project, *words, "--stage-no-preload")
    yield at_most(0.2, "30 `flaky` repeats of a torch test, with `preload`", "without", [ours()], [theirs()])


@needs_torch
def isolate(bench):
    files = {f"tests/unit/test_{number}.py": ONE_TORCH_TEST for number in range(30)}
    project = Project(bench.home / "isolate").make(files, PRELOAD + 'isolate = "file"\n', TORCH)
    ours = bench.command(project, "nox", "-s", "unit")
    ours()
    by_hand = [bench.command(project, programs_of(project) / "pytest", name) for name in files]
    theirs = sum(run() for run in by_hand)
    yield at_most(0.2, "30 isolated torch files, with `preload`", "30 cold pytests", [ours()], [theirs])


CASES = [cold_torch, warm_itsdangerous, child_python, report, watch, flaky, isolate]
