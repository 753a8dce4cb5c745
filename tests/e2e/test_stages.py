"""What a stage runs, and how it ends."""

import signal

import pytest

from projects import PASSING

LAYOUT = {
    "tests/test_unit.py": PASSING,
    "tests/e2e/test_cli.py": (
        "import calc\ndef test_two():\n    assert calc.two()\ndef test_three():\n    assert calc.three()\n"
    ),
}
WITH_XDIST = ("pytest-xdist",)
plain_and_xdist = pytest.mark.parametrize("workers", [0, 2])


def test_bare_nox_runs_the_stages_that_have_tests_and_reports_after_a_failure(make):
    project = make(LAYOUT | {"tests/test_bad.py": "def test_bad():\n    print('a clue')\n    assert 1 == 2\n"})
    project.write(
        {
            "noxfile.py": project.read("noxfile.py")
            + "import nox\n@nox.session(python=False)\ndef own(s):\n    s.log('mine')\n"
        }
    )
    output = project.nox(ok=False)
    assert project.outcomes("unit") == {"test_bad": "failed", "test_one": "passed"}
    assert project.outcomes("e2e") == {"test_two": "passed", "test_three": "passed"}
    assert project.covered() == {"one", "two", "three"}
    assert "mine" in output
    assert "session distributed" not in output
    assert "a clue" in (project.folders("unit")[0] / "logs/output.log").read_text()
    assert "no tests/distributed folder" in project.nox("-s", "distributed", ok=False)


def test_paths_narrow_a_stage_to_its_own_tests(make):
    project = make(LAYOUT | {"tests/conftest.py": "def pytest_addoption(parser):\n    parser.addoption('--data')\n"})
    project.nox("-s", "unit", "e2e", "--", "tests")
    assert (list(project.outcomes("unit")), len(project.outcomes("e2e"))) == (["test_one"], 2)

    output = project.nox("-s", "unit", "e2e", "--", "tests/e2e/test_cli.py::test_two")
    assert "unit skipped: tests/e2e/test_cli.py::test_two belongs to the e2e stage" in output
    assert project.ran("e2e") == {"test_two"}
    assert project.run("e2e")["narrowed"]

    # The value of a project's option is no path, even if a file has that name.
    project.nox("-s", "e2e", "--", "--data", "tests/test_unit.py", "-v")
    assert len(project.outcomes("e2e")) == 2
    assert "narrowed" not in project.run("e2e")


def test_markers_split_the_tests_and_a_users_marker_only_narrows(make):
    tests = """
        import calc, pytest
        def test_plain(): calc.one()
        @pytest.mark.whole
        def test_whole(): calc.one()
        @pytest.mark.quick
        @pytest.mark.whole
        def test_quick_whole(): calc.one()
        @pytest.mark.quick
        def test_quick(): calc.one()
    """
    project = make({"tests/test_all.py": tests}, '[tool.nox-stages.stages.e2e]\nmarker = "whole"')
    project.nox("-s", "unit", "e2e")
    assert set(project.outcomes("unit")) == {"test_plain", "test_quick"}
    assert set(project.outcomes("e2e")) == {"test_whole", "test_quick_whole"}
    project.nox("-s", "e2e", "--", "-m", "quick")
    assert project.ran("e2e") == {"test_quick_whole"}


def test_pyargs_in_the_settings_do_not_give_e2e_the_whole_package(make):
    files = {f"src/calc/{name}.py": PASSING for name in ("test_small", "whole/test_big")}
    settings = (
        '[tool.pytest.ini_options]\naddopts = "--pyargs calc"\n[tool.nox-stages]\nstages.e2e.tests = ["src/calc/whole"]'
    )
    project = make(files, settings)
    project.nox("-s", "unit", "e2e")
    ran = [[test["id"].rpartition("/")[2] for test in project.run(stage)["tests"]] for stage in ("unit", "e2e")]
    assert ran == [["test_small.py::test_one"], ["test_big.py::test_one"]]


def test_doctests_run_and_our_own_files_are_never_collected(make):
    settings = (
        '[tool.pytest.ini_options]\naddopts = "--doctest-modules"\nnorecursedirs = ["docs"]\nfilterwarnings = ["error"]'
    )
    module = '"""\n>>> 1 + 1\n2\n"""\n'
    project = make(LAYOUT | {"src/calc/sums.py": module, "stage-results/test_old.py": "1 / 0"}, settings)
    project.nox("-s", "unit")
    assert project.outcomes("unit") == {"calc.sums": "passed", "test_one": "passed"}


def test_testpaths_that_name_another_stages_folder_do_not_import_it(make):
    settings = '[tool.pytest.ini_options]\ntestpaths = ["tests/unit", "tests/distributed"]'
    files = {
        "tests/unit/test_it.py": PASSING,
        "tests/distributed/test_ranks.py": "1 / 0",
        "tests/distributed/conftest.py": "import no_mpi_here",
    }
    project = make(files, settings)
    project.nox("-s", "unit")
    assert project.outcomes("unit") == {"test_one": "passed"}


@plain_and_xdist
def test_a_crash_an_exit_or_a_timeout_costs_one_test(make, workers):
    tests = """
        import ctypes, os, time, calc, pytest
        def test_fails_first():
            assert calc.one() == "not lost with the process"
        def test_exits():
            calc.two()
            os._exit(0)
        def test_segfaults():
            os.write(2, b"CUDA error, say")
            ctypes.string_at(0)
        @pytest.fixture
        def stuck_in_teardown():
            yield
            print("last words")
            time.sleep(600)
        @pytest.mark.stage_timeout(2)
        def test_hangs(stuck_in_teardown):
            calc.three()
        @pytest.mark.timeout(0.5)
        def test_has_another_plugins_marker():
            time.sleep(600)
        @pytest.mark.xfail
        def test_expected(): assert False
        @pytest.mark.xfail
        def test_unexpected(): pass
        def test_skips(): pytest.skip("not today")
        def test_last():
            calc.four()
    """
    project = make({"tests/test_it.py": tests}, f"[tool.nox-stages]\nworkers = {workers}", WITH_XDIST)
    output = project.nox("-s", "unit", "coverage-report", ok=False)
    assert project.outcomes("unit") == {
        "test_fails_first": "failed",
        "test_exits": "crashed",
        "test_segfaults": "crashed",
        "test_hangs": "timeout",
        "test_has_another_plugins_marker": "timeout",
        "test_expected": "xfailed",
        "test_unexpected": "xpassed",
        "test_skips": "skipped",
        "test_last": "passed",
    }
    for clue in (
        "E       AssertionError: assert 1 == 'not lost",
        "SIGSEGV",
        "CUDA error, say",
        "in stuck_in_teardown",
        "last words",
    ):
        assert clue in output
    assert project.covered() >= {"three", "four"}
    assert "problems" not in project.run("unit")
    assert not project.survivors()


@plain_and_xdist
def test_maxfail_holds_across_launches(make, workers):
    tests = "import os, time\ndef test_a(): os._exit(0)\ndef test_b(): os._exit(0)\n"
    tests += "".join(f"def test_c{n}(): time.sleep(0.2); assert False\n" for n in range(30))
    project = make({"tests/test_it.py": tests}, f"[tool.nox-stages]\nworkers = {workers}", WITH_XDIST)
    project.nox("-s", "unit", "--", "--maxfail=3", ok=False)
    ran = [outcome for outcome in project.outcomes("unit").values() if outcome != "not-run"]
    assert 3 <= len(ran) <= 3 + 2 * workers  # xdist lets its workers finish what they have begun


@plain_and_xdist
def test_the_stages_timeout_leaves_the_rest_not_run(make, workers):
    tests = "import time\n" + "".join(f"def test_{n}(): time.sleep(600)\n" for n in range(3))
    project = make({"tests/test_it.py": tests}, f"[tool.nox-stages]\nworkers = {workers}\ntimeout = 12", WITH_XDIST)
    assert "`timeout` of 12 s" in project.nox("-s", "unit", ok=False)
    assert list(project.outcomes("unit").values()) == ["not-run"] * 3
    assert not project.survivors()


@pytest.mark.parametrize(
    ("files", "words", "said"),
    [
        ({"tests/test_it.py": "import pytest\ndef test_a(): pytest.skip()"}, [], "all 1 were skipped"),
        ({"tests/test_it.py": PASSING}, ["-k", "nothing"], "no test was executed"),
        ({"tests/test_it.py": PASSING, "pytest.ini": "[pytest]\naddopts = --collect-only"}, [], "1 not-run"),
        ({"tests/test_it.py": PASSING}, ["--no-such-option"], "unrecognized arguments"),
        (
            {"tests/test_it.py": PASSING, "conftest.py": "def pytest_configure(): 1 / 0"},
            [],
            "exited with code 3 before collecting tests",
        ),
        ({"tests/test_it.py": PASSING, "tests/test_broken.py": "import nowhere"}, [], "1 failed, 1 not-run"),
        (
            {"tests/test_it.py": PASSING, "tests/test_zz.py": "import os; os._exit(0)"},
            [],
            "exited with code 0 outside any test",
        ),
        (
            {"tests/test_it.py": PASSING + "def test_leaves(): import pytest; pytest.exit('bye', 0)"},
            [],
            "stopped in this test: bye",
        ),
        (
            {"tests/test_it.py": PASSING + "import atexit, os; atexit.register(os.abort)"},
            [],
            "SIGABRT after its session",
        ),
        (
            {"tests/test_it.py": PASSING, "conftest.py": "def pytest_sessionfinish(session): session.exitstatus = 1"},
            [],
            "exited with code 1",
        ),
        (
            {
                "tests/test_it.py": "def test_a(): assert 0",
                "conftest.py": "def pytest_sessionfinish(session): session.exitstatus = 0",
            },
            [],
            "1 failed",
        ),
    ],
)
def test_nothing_but_passed_tests_is_green(make, files, words, said):
    project = make(files)
    assert said in project.nox("-s", "unit", "--", *words, ok=False)
    assert project.run("unit")["status"] == "failed"


def test_collection_has_a_limit(make):
    project = make(
        {"tests/test_it.py": "import time\ndef at_import(): time.sleep(600)\nat_import()"},
        "[tool.nox-stages]\ncollect-timeout = 8",
    )
    output = project.nox("-s", "unit", ok=False)
    assert "no progress for 8 s while collecting" in output
    assert "in at_import" in output


@pytest.mark.slow
def test_exit_has_a_limit(make):
    tests = PASSING + "import threading, time\ndef lingers(): time.sleep(600)\nthreading.Thread(target=lingers).start()"
    project = make({"tests/test_it.py": tests})
    output = project.nox("-s", "unit", "coverage-report", ok=False)
    assert "had not exited 30 s after" in output
    assert "in lingers" in output
    assert project.covered() == {"one"}


def test_ids_that_change_between_launches_still_run(make):
    tests = (
        "import os, uuid, calc, pytest\ndef test_exits(): os._exit(1)\n@pytest.mark.parametrize('n', "
        "[uuid.uuid4().hex])\ndef test_n(n): calc.one()"
    )
    project = make({"tests/test_it.py": tests})
    project.nox("-s", "unit", ok=False)
    assert list(project.outcomes("unit").values()) == ["crashed", "passed"]


def test_leftover_processes_are_named_and_ended(make):
    tests = (
        PASSING
        + "def test_leaks():\n    import subprocess\n    subprocess.Popen(['sleep', '654'], start_new_session=True)\n"
    )
    project = make({"tests/test_it.py": tests})
    output = project.nox("-s", "unit")
    assert "sleep 654" in output
    assert "from tests/test_it.py::test_leaks" in output
    assert not project.survivors()


def test_the_debugger_gets_the_keyboard_and_no_time_limit(make):
    tests = PASSING + "def test_stops():\n    secret = 6 * 7\n    assert False\n"
    project = make({"tests/test_it.py": tests}, "[tool.nox-stages]\ntest-timeout = 1\nworkers = 2", WITH_XDIST)
    typed = "import time; time.sleep(2)\np secret + 1000\ncontinue\n"
    output = project.nox("--forcecolor", "-s", "unit", "--", "--pdb", stdin=typed, ok=False)
    assert "1042" in output
    assert "\x1b[31m\x1b[1m1 failed" in output
    assert "\x1b" not in (project.folders("unit")[0] / "logs/output.log").read_text()
    assert project.outcomes("unit") == {"test_one": "passed", "test_stops": "failed"}


def test_a_command_is_one_test(make):
    script = (
        "import calc, sys, time\ncalc.five()\nprint(sys.argv[1:])\nif 'hang' in sys.argv: "
        "time.sleep(600)\nsys.exit('fail' in sys.argv)"
    )
    settings = '[tool.nox-stages.stages.train]\ncommand = ["python", "train.py", "$HOME; a b"]\ntest-timeout = 6'
    project = make({"train.py": script}, settings)
    assert "['$HOME; a b']" in project.nox()
    assert list(project.outcomes("train").values()) == ["passed"]
    assert project.covered() == {"five"}
    assert not project.folders("unit")
    assert "exited with code 1" in project.nox("-s", "train", "--", "fail", ok=False)
    assert "time.sleep(600)" in project.nox("-s", "train", "--", "hang", ok=False)
    assert list(project.outcomes("train").values()) == ["timeout"]
    project.make({}, '[tool.nox-stages.stages.train]\ncommand = ["no-such-program"]')
    assert "cannot start no-such-program" in project.nox("-s", "train", ok=False)


def test_broken_settings_fail_our_sessions_and_spare_the_projects_own(make):
    project = make(LAYOUT, "[tool.nox-stages.stages.unit]\nworker = 2")
    project.write(
        {"noxfile.py": project.read("noxfile.py") + "import nox\n@nox.session(python=False)\ndef own(s): pass\n"}
    )
    assert "stages.unit.worker. Did you mean workers?" in project.nox(ok=False)
    project.nox("-s", "own")


def test_an_ignored_id_takes_its_parameters_and_no_other_test(make):
    tests = """
        import calc, pytest
        @pytest.mark.parametrize("number", [1, 2])
        def test_load(number): assert False
        def test_load_checkpoint(): assert calc.one()
    """
    project = make({"tests/test_it.py": tests}, '[tool.nox-stages]\nignore = ["tests/test_it.py::test_load"]')
    project.nox("-s", "unit")
    assert project.outcomes("unit") == {"test_load_checkpoint": "passed"}


def test_the_projects_own_garbage_is_still_collected(make):
    tests = """
        import gc, sys, calc, conftest
        def test_collected():
            del conftest.early
            gc.collect()
            assert conftest.watch() is None and "nox_stages" not in str(sys.meta_path) and calc.one()
    """
    conftest = "import weakref\nclass Ring: pass\nearly = Ring()\nearly.next, watch = early, weakref.ref(early)"
    make({"tests/test_it.py": tests, "tests/conftest.py": conftest}).nox("-s", "unit")


def test_invalid_settings_fail_bare_nox_beside_the_projects_own_unit(make):
    own = "import nox, nox_stages\n@nox.session(python=False)\ndef unit(session):\n    pass\nnox_stages.register()\n"
    assert "Did you mean" in make({"noxfile.py": own}, "[tool.nox-stages]\ntest-timout = 3\n").nox(ok=False)


def test_exit_statuses_are_seen_though_the_caller_ignores_sigchld(make):
    project = make(
        {}, "[tool.nox-stages.stages.unit]\ncommand = ['sh', '-c', 'exit $CODE']\ncoverage = 'off'\ntimeout = 30\n"
    )
    project.nox("-s", "unit", "--", "--stage-env", "CODE=0")
    handler = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    running = project.start("-s", "unit", "--", "--stage-env", "CODE=3")
    signal.signal(signal.SIGCHLD, handler)
    running.finish(ok=False)
    assert "3" in project.run("unit")["tests"][0]["message"] and [*project.outcomes("unit").values()] == ["failed"]


def test_the_report_can_repeat_a_test_whose_id_starts_above_the_project(fresh):
    (fresh.root.parent / "pytest.ini").touch()
    fresh.make({"tests/test_it.py": "import calc\ndef test_bad():\n    assert 0\n"}).nox(ok=False)
    assert "nox -s unit -- --stage-failed" in fresh.read("stage-results/report/index.html")
