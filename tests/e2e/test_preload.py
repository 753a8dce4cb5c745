"""`preload`, with small modules that note each real import."""

import re

import pytest

import machine
from projects import eventually
from wheels import wheel

pytestmark = pytest.mark.slow

NOTES_IMPORT = "import os\nwith open('imports', 'a') as log:\n    print(os.getpid(), file=log)\n"
MODULES = {
    "heavy.py": NOTES_IMPORT
    + "import heavy_part\nMODE = os.environ.get('HEAVY_MODE')\nos.environ['HEAVY_SET'] = '1'\n",
    "heavy_part.py": "import multiprocessing.util\n",
    "threaded.py": "import threading, time\nthreading.Thread(target=time.sleep, args=[600], daemon=True).start()\n",
    "connected.py": "import socket\nkept = socket.socket()\n",
    "parental.py": "import subprocess\nchild = subprocess.Popen(['sleep', '3'])\n",
    "nosy.py": "import calc\n",
    "warning.py": "import warnings\nwarnings.warn('an old API', DeprecationWarning)\n",
    "scanning.py": "import os\nFOUND = [name for name in os.environ if name.startswith('SCAN_')]\n",
    "strict.py": "import warnings\nwarnings.filterwarnings('error', 'bad')\n",
    "uses_warning.py": "import warning\n",
    "loads_heavy.py": "from importlib import import_module\nimport_module('heavy')\n",
    "seeding.py": "import random\nrandom.seed(7)\n",
    "lax.py": "import warnings\nwarnings.filterwarnings('ignore', 'bad')\n",
    "deprecated.py": "import warnings\nwarnings.warn('gone soon', FutureWarning, stacklevel=2)\n",
    "uses_deprecated.py": "import deprecated\n",
    "uses_heavy.py": "import heavy\n",
    "reading.py": "import os\nTEXT = open('lib.rc').read() if os.path.exists('lib.rc') else ''\n",
    "stuck.py": "import os, time\nif 'PYTEST_VERSION' not in os.environ:\n    time.sleep(600)\n",
    "dying.py": "import os, sys\nif 'PYTEST_VERSION' not in os.environ:\n    os._exit(3)\n",
}
KINDS = {"plain": "", "ranks": 'launcher = "local"'}
each_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


@pytest.fixture
def preloading(make, tmp_path_factory):
    folder = tmp_path_factory.getbasetemp() / "preload-wheels"
    if not folder.exists():
        wheel(folder, "heavy", "1.1", files=MODULES)
        wheel(folder, "plugged", "1", files={"plugged-1.dist-info/entry_points.txt": "[pytest11]\nplugged = plugged\n"})

    def make_project(tests, settings="", module="heavy", files=()):
        table = f'[tool.nox-stages]\npreload = ["{module}"]\ninstall.find-links = ["{folder}"]\n'
        table += f"[tool.nox-stages.stages.unit]\n{settings}\n"
        return make({"tests/test_it.py": tests, **dict(files)}, table, ["heavy", "plugged"])

    return make_project


def imports(project):
    count = len(project.read("imports").split())
    (project.root / "imports").unlink()
    return count


AS_A_COLD_START = """
    import importlib.util, multiprocessing, multiprocessing.util, os, pathlib, subprocess, sys, time, calc, pytest

    def test_it_is_not_there_until_it_is_imported():
        assert not {"heavy", "heavy_part"} & set(sys.modules) and "HEAVY_SET" not in os.environ
        assert importlib.util.find_spec("heavy").origin.endswith("heavy.py") and "heavy" not in sys.modules
        import heavy
        assert heavy is sys.modules["heavy"] and "heavy_part" in sys.modules and os.environ["HEAVY_SET"]
        assert type(heavy.__spec__.loader).__name__ == "SourceFileLoader"
        assert sys.argv[0].endswith("__main__.py") and sys.path.count(os.getcwd()) == 1

    def test_crashes_once():
        import heavy
        mark = pathlib.Path(f"tried-{os.environ.get('RANK')}")
        if not mark.exists():
            mark.touch()
            os.abort()

    @pytest.mark.stage_timeout(2)
    def test_hangs():
        import heavy
        subprocess.Popen(["setsid", "-f", "sleep", "600"])
        calc.one()
        time.sleep(600)

    def test_children():
        import heavy
        subprocess.run([sys.executable, "-c", "import calc; calc.two()"], env={}, check=True)
        (child := multiprocessing.get_context("fork").Process(target=calc.three)).start()
        child.join()
        multiprocessing.util.Finalize(None, calc.four, exitpriority=0)
"""


@each_kind
def test_outcomes_and_coverage_equal_those_of_cold_starts(preloading, kind):
    project, found = preloading(AS_A_COLD_START, f"retries = 1\n{kind}"), []
    for args in ([], ["--stage-no-preload"]):
        output = project.nox("-s", "unit", "coverage-report", "--", *args, ok=False)
        assert "starting cold" not in output and "time.sleep(600)" in output and not project.survivors()
        found.append((project.outcomes("unit"), project.report()["files"], imports(project)))
        for mark in project.root.glob("tried-*"):
            mark.unlink()
    (outcomes, coverage, warm_imports), cold = found
    assert list(outcomes.values()) == ["passed", "flaky", "timeout", "passed"]
    assert (outcomes, coverage) == cold[:2] and project.covered() == {"one", "two", "three", "four"}
    assert warm_imports == (2 if kind else 1) and cold[2] >= 4 * warm_imports


@pytest.mark.parametrize(
    ("module", "reason"),
    [
        ("threaded", "the imports have started threads"),
        ("connected", "the imports keep socket:"),
        ("parental", "the imports have started a process"),
        ("nosy", "calc would be preloaded, and is not an installed third-party module"),
        ("plugged", "plugged would be preloaded, and has a pytest plugin"),
        ("absent", "importing absent failed: ModuleNotFoundError"),
        ("dying", "the warm interpreter ended before it could fork"),
    ],
)
def test_what_is_not_safe_to_fork_starts_cold_and_says_why(preloading, module, reason):
    project = preloading("import calc\ndef test_it():\n    assert calc.one()\n", module=module)
    assert project.nox("-s", "unit").count(f"starting cold, without `preload`: {reason}") == 1
    assert project.outcomes("unit") == {"test_it": "passed"} and not project.survivors()
    assert {phase.get("launch", 1) for phase in project.run("unit")["timeline"]} == {1}


@each_kind
def test_a_variable_that_a_conftest_sets_before_the_import_has_its_effect(preloading, kind):
    tests = "import calc, heavy\ndef test_it():\n    assert heavy.MODE == 'strict' and calc.one()\n"
    project = preloading(tests, kind, files={"conftest.py": "import os\nos.environ['HEAVY_MODE'] = 'strict'\n"})
    assert "HEAVY_MODE is set before heavy is imported" in project.nox("-s", "unit")
    project.write({"conftest.py": "import os\nos.environ['UNREAD'] = '1'\n"})
    assert "starting cold" not in project.nox("-s", "unit", "--", "--stage-env", "HEAVY_MODE=strict")


def test_a_test_that_sets_it_goes_on_cold_and_the_earlier_ones_keep_their_coverage(preloading):
    tests = """
        import calc
        def test_first():
            assert calc.one()
        def test_second(monkeypatch):
            monkeypatch.setenv("HEAVY_MODE", "strict")
            import heavy
            assert heavy.MODE == "strict" and calc.two()
    """
    project = preloading(tests)
    assert "starting cold" in project.nox("-s", "unit", "coverage-report")
    assert set(project.outcomes("unit").values()) == {"passed"} and project.covered() == {"one", "two"}


def test_a_warning_of_the_import_is_shown_and_can_fail_the_stage(preloading):
    project = preloading("import calc, warning\ndef test_it():\n    assert calc.one()\n", module="warning")
    output = project.nox("-s", "unit")
    assert "an old API" in output and "starting cold" not in output
    assert "an old API" in project.nox("-s", "unit", "--", "-Werror", ok=False)


def test_a_module_of_the_tests_with_the_same_name_is_the_one_they_get(preloading):
    tests = "import calc, heavy\ndef test_it():\n    assert heavy.OWN and calc.one()\n"
    project = preloading(tests, files={"tests/heavy.py": "OWN = True\n"})
    assert "the tests have another heavy" in project.nox("-s", "unit")


def test_a_measured_module_is_not_preloaded(preloading):
    project = preloading("import heavy\ndef test_it():\n    pass\n", "[tool.nox-stages.report]\nsource = ['heavy']")
    assert "heavy is measured" in project.nox("-s", "unit", "coverage-report")
    assert project.report()["totals"]["percent_covered"] == 100


def test_flaky_imports_once_for_each_hash_seed_and_its_seeds_repeat_cold(preloading):
    tests = """
        import os, random, heavy
        def test_it():
            with open("seen", "a") as log:
                print(os.environ["NOX_STAGES_SEED"], hash("a"), random.random(), file=log)
    """
    project = preloading(tests, 'coverage = "off"')
    assert "the 12 repeats had 2 hash seeds" in project.nox("-s", "flaky", "--", "unit", "--stage-repeat", "12")
    seeds, hashes, draws = zip(*map(str.split, project.read("seen").splitlines()), strict=True)
    assert imports(project) == len(set(hashes)) == 2 and len(set(seeds)) == len(set(draws)) == 12
    project.nox("-s", "unit", "--", "--stage-no-preload", "--stage-seed", seeds[-1])
    assert project.read("seen").split()[-2] == hashes[-1]
    (project.root / "seen").unlink()
    assert "hash seed" not in project.nox("-s", "flaky", "--", "unit", "--stage-repeat", "3", "--stage-no-preload")
    assert len(set(project.read("seen").split()[1::3])) == 3


@each_kind
def test_nothing_outlives_a_killed_nox(preloading, kind):
    tests = """
        import pathlib, subprocess, time, heavy
        def test_it():
            subprocess.run(["setsid", "-f", "sleep", "600"])
            pathlib.Path("began").touch()
            time.sleep(600)
    """
    project = preloading(tests, kind)
    nox = project.start("-s", "unit")
    assert eventually((project.root / "began").exists, 120), nox.output
    nox.process.kill()
    nox.finish(ok=False)
    assert eventually(lambda: not project.survivors(), 20)


def test_the_debugger_gets_its_input(preloading):
    project = preloading("import calc, heavy\ndef test_it():\n    breakpoint()\n    assert calc.one()\n")
    assert "4242" in project.nox("-s", "unit", stdin="p 42 * 101\ncontinue\n")


@pytest.mark.xdist_group("torch")
def test_torch_ranks_have_their_own_random_numbers_and_heed_a_late_thread_limit(make):
    tests = """
        import os, calc, numpy, torch, torch.distributed as dist
        def test_it():
            with open("draws", "a") as log:
                log.write(f"{torch.rand(1).item()} {numpy.random.rand()} ")
            dist.init_process_group("gloo")
            dist.all_reduce(torch.ones(300, 300) @ torch.ones(300, 300))
            dist.destroy_process_group()
            assert calc.one() and os.environ.get("GOMP_SPINCOUNT") != "7"
    """
    settings = '[tool.nox-stages.stages.unit]\nlauncher = "local"\npreload = ["torch", "numpy.random"]'
    project = make({"tests/test_it.py": tests}, settings, machine.torch())
    assert "starting cold" not in project.nox("-s", "flaky", "--", "unit", "--stage-repeat", "3", within=600)
    assert len(set(project.read("draws").split())) == 12
    project.write({"conftest.py": "import os\nos.environ['GOMP_SPINCOUNT'] = '8'\n"})  # only compiled code reads it
    assert re.search(r"GOMP_SPINCOUNT is set before \w+ is imported", project.nox("-s", "unit", within=600))


@pytest.mark.parametrize("name", ["NumPy", "torch"])
def test_a_seed_that_an_import_sets_starts_cold(make, name):
    project = make({"tests/test_it.py": "import calc\ndef test_it():\n    pass\n"}, deps=machine.torch())
    project.nox("-s", "install")
    [installed] = project.root.glob(".nox/stages/envs/py_default/lib/*/site-packages")
    call = {"NumPy": "import numpy\nnumpy.random.seed(0)\n", "torch": "import torch\ntorch.manual_seed(0)\n"}[name]
    (installed / f"seeds_{name}.py").write_text(call)
    project.write({"pyproject.toml": project.read("pyproject.toml") + f'[tool.nox-stages]\npreload = ["seeds_{name}"]'})
    assert f"the imports set the seed of {name}" in project.nox("-s", "unit")


def test_mpi_is_not_forked(make):
    tests = "import calc\nfrom mpi4py import MPI\ndef test_it():\n    assert MPI.COMM_WORLD.allreduce(calc.one())\n"
    settings = """
        [tool.nox-stages]
        preload = ["mpi4py.MPI"]
        stages.distributed.launcher = "mpirun"
    """
    project = make({"tests/test_it.py": tests, "tests/distributed/test_ranks.py": tests}, settings, machine.MPI)
    output = project.nox("-s", "unit", "distributed")
    assert "the imports have started MPI" in output and "mpirun starts the ranks" in output


LAZILY = """
    import importlib.util as util
    spec = util.find_spec("heavy")
    spec.loader = util.LazyLoader(spec.loader)
    heavy = sys.modules["heavy"] = util.module_from_spec(spec)
    spec.loader.exec_module(heavy)
    assert heavy.MODE is None
"""
ELSEWHERE = "os.chdir(tmp_path); (tmp_path / 'lib.rc').write_text('a'); import reading; assert reading.TEXT"


@pytest.mark.parametrize(
    ("module", "body"),
    [
        ("scanning", "os.environ['SCAN_A'] = '1'; import scanning; assert scanning.FOUND"),
        ("strict", "import strict; pytest.raises(UserWarning, warnings.warn, 'bad')"),
        ("uses_warning", "warnings.simplefilter('error'); pytest.raises(Warning, __import__, 'warning')"),
        ("uses_heavy", "import heavy; assert os.environ['HEAVY_SET']"),
        ("heavy", LAZILY),
        ("reading", ELSEWHERE),
        ("reading", "open('lib.rc', 'w').write('a'); import reading; assert reading.TEXT"),
        ("seeding", "import random, seeding; assert random.random() == random.Random(7).random()"),
        ("stuck", "import stuck"),
    ],
    ids=[
        "listed variables",
        "a filter",
        "a dependency's warning",
        "a dependency's variable",
        "lazily",
        "chdir",
        "a new file",
        "a seed",
        "hang",
    ],
)
def test_an_import_does_what_it_would_do_cold(preloading, module, body):
    tests = f"import os, sys, warnings, calc, pytest\ndef test_it(tmp_path):\n    {body.strip()}\n"
    project = preloading(tests, "collect-timeout = 15", module)
    project.nox("-s", "unit")
    assert project.outcomes("unit") == {"test_it": "passed"} and not project.survivors()


def test_a_package_brings_what_it_imports_and_no_more(preloading):
    tests = """
        import importlib, os, sys, warnings, calc, pytest
        NAMES = {"heavy", "heavy_part", "uses_heavy", "loads_heavy", "lax", "deprecated", "uses_deprecated"}
        BRINGS = {
            "heavy_part": set(),
            "heavy": {"heavy_part"},
            "uses_heavy": {"heavy", "heavy_part"},
            "loads_heavy": {"heavy", "heavy_part"},
        }

        @pytest.mark.parametrize("name", BRINGS)
        def test_it(name):
            warnings.simplefilter("error")
            module = importlib.import_module(name)
            assert NAMES & sys.modules.keys() == BRINGS[name] | {name}
            assert ("HEAVY_SET" in os.environ) == ("heavy" in sys.modules)
            assert getattr(module, "import_module", importlib.import_module).__module__ == "importlib"
            pytest.raises(UserWarning, warnings.warn, "bad")

        def test_a_warning_names_the_importer(recwarn):
            import uses_deprecated
            assert [warning.filename for warning in recwarn] == [uses_deprecated.__file__]
    """
    named = '", "'.join(["heavy", "lax", "uses_heavy", "loads_heavy", "uses_deprecated"])
    project = preloading(tests, 'isolate = "test"', named)
    assert "starting cold" not in project.nox("-s", "unit")
    assert imports(project) == 1
    project.nox("-s", "unit", "--", "--stage-no-preload")


def test_a_module_that_reads_a_file_of_the_projects_is_not_preloaded(preloading):
    project = preloading("import calc, reading\ndef test_it():\n    pass\n", module="reading", files={"lib.rc": ""})
    assert "the imports read lib.rc, a file of the project's" in project.nox("-s", "unit")


def test_a_cold_start_after_the_last_test_does_not_hide_a_failed_session(preloading):
    conftest = """
        import os
        os.environ["HEAVY_MODE"] = "late"
        def pytest_sessionfinish(session):
            session.exitstatus = 1
        def pytest_unconfigure():
            import heavy
    """
    project = preloading("import calc\ndef test_it():\n    pass\n", files={"conftest.py": conftest})
    output = project.nox("-s", "unit", ok=False)
    assert "a hook or plugin failed the session" in output and "1 passed, but the stage failed" in output
