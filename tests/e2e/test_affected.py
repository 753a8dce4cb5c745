"""`--stage-affected` with real processes. The rules for Python edits have unit tests."""

import json

import pytest

import machine
from projects import eventually

SELECT = ("-s", "unit", "--", "--stage-affected")
SOURCE = "src/calc/__init__.py"
BYSTANDER = {"tests/test_bystander.py": "import calc\n\ndef test_bystander():\n    assert calc.five() == 5\n"}
ASKS_A_SERVER = """
    import subprocess, sys, pytest

    SERVER = "import sys, calc\\nfor line in sys.stdin: print(getattr(calc, line.strip())(), flush=True)"

    @pytest.fixture(scope="module")
    def ask():
        with subprocess.Popen([sys.executable, "-c", SERVER], stdin=-1, stdout=-1, text=True) as server:
            yield lambda name: print(name, file=server.stdin, flush=True) or server.stdout.readline().strip()

    def test_starts_it(ask):
        assert ask("two") == "2"

    def test_uses_it(ask):
        assert ask("one") == "1"
"""
INDIRECT = {
    "tests/test_server.py": ASKS_A_SERVER,
    "tests/test_others.py": """
        import multiprocessing, os, subprocess, sys, threading, calc, pytest

        def test_child():
            subprocess.run([sys.executable, "-c", "import calc; assert calc.one() == 1"], check=True)

        def test_fork():
            with multiprocessing.get_context("fork").Pool(1) as pool:
                assert pool.apply(calc.one) == 1

        def test_thread():
            found = []
            thread = threading.Thread(target=lambda: found.append(calc.one()))
            thread.start(), thread.join()
            assert found == [1]

        def test_shell():
            assert os.system("grep -q 'return 1' src/calc/__init__.py") == 0

        @pytest.fixture(scope="session")
        def number():
            return calc.one()

        def test_builds_fixture(number):
            assert number == 1

        def test_shares_fixture(number):
            assert number == 1
    """,
    **BYSTANDER,
}


def edit(project, old, new, name=SOURCE):
    assert old in project.read(name)
    (project.root / name).write_text(project.read(name).replace(old, new, 1))


def check_indirect_uses(project):
    assert "running every test: nothing has been recorded yet" in project.nox(*SELECT)
    edit(project, "return 1", "return 0")
    assert "ran 8 of 9 tests; reusing the other results saved" in project.nox(*SELECT, ok=False)
    passed = {name for name, outcome in project.outcomes("unit").items() if outcome == "passed"}
    assert passed == {"test_bystander", "test_starts_it"} and "test_bystander" not in project.ran("unit")


def test_an_edit_reaches_tests_through_children_threads_and_fixtures(make):
    check_indirect_uses(make(INDIRECT))


def test_so_it_does_under_xdist(make):
    check_indirect_uses(make(INDIRECT, "[tool.nox-stages]\nworkers = 2", deps=["pytest-xdist"]))


def test_so_it_does_with_sys_monitoring(fresh):
    python = json.dumps(str(machine.program("python3.14")))
    check_indirect_uses(fresh.make(INDIRECT, f"[tool.nox-stages]\npython = {python}\ncoverage = 'branch'"))


def test_so_it_does_in_a_container(fresh):
    container = f"engine = 'podman', image = '{machine.image()}', options = {json.dumps(machine.online())}"
    check_indirect_uses(fresh.make(INDIRECT, f"[tool.nox-stages]\ncontainer = {{ {container} }}"))


def test_so_it_does_for_an_installed_wheel(fresh):
    check_indirect_uses(fresh.make(INDIRECT, "[tool.nox-stages]\ninstall.mode = 'wheel'"))


def test_so_it_does_without_coverage(make):
    check_indirect_uses(make(INDIRECT, "[tool.nox-stages]\ncoverage = 'off'"))


def test_code_that_one_rank_runs(make):
    tests = """
        import os, calc

        def test_by_rank():
            assert [calc.two, calc.one][int(os.environ["RANK"])]()
    """
    project = make(BYSTANDER | {"tests/test_it.py": tests}, "[tool.nox-stages.stages.unit]\nlauncher = 'local'")
    project.nox(*SELECT)
    edit(project, "return 1", "return 0")
    project.nox(*SELECT, ok=False)
    assert project.ran("unit") == {"test_by_rank"}


def test_files_that_are_read_listed_or_looked_for(make):
    tests = """
        import contextlib, os, pathlib

        def test_reads():
            assert pathlib.Path("data", "a" + ".txt").read_text()

        def test_lists():
            assert os.listdir("configs")

        def test_tries():
            with contextlib.suppress(OSError):
                open("local" + ".ini").close()
    """
    project = make(BYSTANDER | {"tests/test_it.py": tests, "data/a.txt": "a", "configs/a.md": ""})
    project.nox(*SELECT)
    for name, expected in {"data/a.txt": "test_reads", "configs/b.md": "test_lists", "local.ini": "test_tries"}.items():
        project.write({name: "new"}).nox(*SELECT)
        assert project.ran("unit") == {expected}
    output = project.write({"kernel.cu": ""}).nox(*SELECT)
    assert "running every test: kernel.cu is new, and no test is known to read it" in output
    assert "running every test: the variable MODE changed" in project.nox(*SELECT, "--stage-env", "MODE=1")


@pytest.mark.parametrize("mode", ["line", "branch"])
def test_the_report_equals_a_full_runs(make, mode):
    tests = "import calc\n\ndef test_clamp():\n    assert calc.clamp(-1) == 0\n\ndef test_two():\n    calc.two()\n"
    project = make(BYSTANDER | {"tests/test_it.py": tests}, f"[tool.nox-stages]\ncoverage = '{mode}'")
    project.nox(*SELECT)
    edit(project, "def one", "# A comment\ndef one")
    project.nox(*SELECT)
    assert project.ran("unit") == set()
    edit(project, "return 2", "three()\n    return 2")
    explained = project.nox("-s", "explain", "--", "unit", "--stage-affected")
    assert f"tests/test_it.py::test_two: two in {SOURCE} changed" in explained and "test_clamp" not in explained
    project.nox("-s", "unit", "coverage-report", "--", "--stage-affected")
    assert project.ran("unit") == {"test_two"} and "| reused |" in project.read("stage-results/report/summary.md")
    assert any("tests/test_it.py::test_clamp" in page.read_text() for page in project.root.glob("**/report/*/*.html"))
    carried = project.report()["files"]
    assert "reused earlier results" in project.nox("-s", "ci-gate", ok=False)
    project.nox("-s", "unit", "coverage-report")
    assert len(project.ran("unit")) == 3 and project.report()["files"] == carried


def test_a_command_that_is_not_affected_starts_nothing(make):
    script = "import calc\nassert calc.one() == 1\nprint('the script ran')\n"
    project = make({"run.py": script}, "[tool.nox-stages.stages.unit]\ncommand = ['python', 'run.py']")
    assert "the script ran" in project.nox(*SELECT)
    edit(project, "return 2", "return 0")
    assert "the script ran" not in project.nox(*SELECT)
    edit(project, "return 1", "return 0")
    project.nox(*SELECT, ok=False)


def test_a_full_run_names_a_failure_that_selection_would_have_missed(make, tmp_path):
    switch = tmp_path / "switch"
    test = f"import os, calc\n\ndef test_it():\n    assert not os.path.exists('{switch}')\n"
    project = make({"tests/test_it.py": test})
    project.nox(*SELECT)
    switch.touch()
    assert "--stage-affected would have missed tests/test_it.py::test_it" in project.nox("-s", "unit", ok=False)
    project.nox(*SELECT, ok=False)


def test_what_one_test_leaves_in_a_temporary_file_or_a_fixture_counts_for_the_next(make):
    tests = """
        import os, sqlite3, tempfile, calc, pytest

        CACHE = os.path.join(tempfile.mkdtemp(), "cache")

        @pytest.fixture(scope="module")
        def database():
            return sqlite3.connect(":memory:")

        def test_writes():
            with open(CACHE, "w") as file:
                print(calc.one(), file=file)

        def test_reads():
            with open(CACHE) as file:
                assert int(file.read()) == 1

        def test_inserts(database):
            database.execute(f"create table numbers as select {calc.one()}")

        def test_selects(database):
            assert list(database.cursor().execute("select * from numbers")) == [(1,)]
    """
    project = make(BYSTANDER | {"tests/test_it.py": tests})
    project.nox(*SELECT)
    edit(project, "return 1", "return 0")
    assert "2 failed, 3 passed (1 reused)" in project.nox(*SELECT, ok=False)


def test_what_no_edit_of_a_text_shows(make):
    tests = """
        import glob, os, subprocess, warnings, calc
        def test_warns():
            warnings.warn("old", DeprecationWarning)
        def test_secret():
            assert calc.one() and os.environ["MODE"] == "first-value"
        def test_logs():
            assert all(open(name).read() == "ok" for name in glob.glob("tests/logs/*.log"))
        def test_script():
            subprocess.run(["./tool.sh"], check=True)
    """
    files = {"tests/test_it.py": tests, "tests/logs/a.log": "ok", "tool.sh": "#!/bin/sh\n"}
    project = make(files, "[tool.nox-stages]\npass-env = ['MODE']\n")
    project.env["MODE"] = "first-value"

    def failed(*args, **env):
        project.nox(*SELECT, *args, ok=False, **env)
        return [name for name, outcome in project.outcomes("unit").items() if outcome == "failed"]

    (project.root / "tool.sh").chmod(0o755)
    project.nox(*SELECT)
    assert failed("-Werror::DeprecationWarning") == ["test_warns"]
    project.nox(*SELECT)
    assert failed(MODE="second-value") == ["test_secret"]
    project.nox(*SELECT)
    project.write({"tests/logs/b.log": "bad"})
    assert failed() == ["test_logs"]
    (project.root / "tool.sh").chmod(0o644)
    assert sorted(failed()) == ["test_logs", "test_script"]


def test_a_failure_in_another_run_is_not_forgotten(make, tmp_path):
    flag, hold = tmp_path / "flag", tmp_path / "hold"
    tests = f"""
        import os, time, calc
        def test_outside():
            while os.path.exists({str(hold)!r}):
                time.sleep(0.05)
            assert calc.one() and not os.path.lexists({str(flag)!r})
    """
    project = make({"tests/test_it.py": tests, **BYSTANDER})
    project.nox(*SELECT)
    flag.touch(), hold.touch()
    full = project.start("-s", "unit")
    assert eventually(lambda: "collected" in full.output)
    waiting = project.start(*SELECT)
    assert eventually(lambda: "another Nox" in waiting.output)
    hold.unlink()
    full.finish(ok=False), waiting.finish(ok=False)

    flag.unlink()
    project.nox(*SELECT)
    flag.touch()
    project.nox("-s", "unit", ok=False)
    edit(project, "def one", "def (one")
    project.nox(*SELECT, ok=False)
    edit(project, "def (one", "def one")
    project.nox(*SELECT, ok=False)
    assert project.outcomes("unit")["test_outside"] == "failed"


def test_a_reused_run_keeps_its_gaps_properties_and_artifacts(make):
    tests = """
        import subprocess, sys, calc
        def test_it(record_property):
            record_property("loss", calc.one())
            open("loss.csv", "w").close()
            subprocess.run([sys.executable, "-S", "-c", "pass"])
    """
    project = make({"tests/test_it.py": tests}, "[tool.nox-stages]\nartifacts = ['loss.csv']\n")
    project.nox(*SELECT)
    gaps = project.run("unit")["coverage"]["gaps"]
    for args in ([], ["-q"]):
        project.nox(*SELECT, *args)
        run = project.run("unit")
        assert not project.ran("unit") and run["coverage"]["gaps"] == gaps
        assert run["tests"][0]["properties"] == [["loss", "1"]] and run["artifacts"][0]["path"] == "loss.csv"
