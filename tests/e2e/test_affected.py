"""`--stage-affected` and `--stage-quick` with real processes. The rules for edits have unit tests."""

import json
import shutil

import pytest

import machine
from projects import eventually
from wheels import wheel

pytestmark = pytest.mark.slow

SELECT = ("-s", "unit", "--", "--stage-affected")
QUICK = ("-s", "unit", "--", "--stage-quick")
BY_FILE = "[tool.nox-stages]\nisolate = 'file'\n"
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
WAYS = {
    "child": 'subprocess.run([sys.executable, "-c", "import calc; assert calc.one() == 1"], check=True)',
    "fork": 'with multiprocessing.get_context("fork").Pool(1) as pool: assert pool.apply(calc.one) == 1',
    "thread": "with futures.ThreadPoolExecutor() as pool: assert pool.submit(calc.one).result() == 1",
    "shell": "assert os.system('grep -q \"return 1\" src/calc/__init__.py') == 0",
    "compiler": "assert eval(calc.one.__code__.replace(co_filename='compiled')) == 1",
}
IMPORTS = "import multiprocessing, os, subprocess, sys, calc\nfrom concurrent import futures\n"
INDIRECT = {f"tests/test_{name}.py": f"{IMPORTS}def test_{name}():\n    {line}\n" for name, line in WAYS.items()}
INDIRECT |= {"tests/test_server.py": ASKS_A_SERVER, **BYSTANDER}
FEW = {name: INDIRECT[name] for name in ("tests/test_child.py", "tests/test_thread.py", *BYSTANDER)}


def edit(project, old, new, name=SOURCE):
    assert old in project.read(name)
    (project.root / name).write_text(project.read(name).replace(old, new, 1))


def check_indirect_uses(project):
    assert "running every test: nothing has been recorded yet" in project.nox(*SELECT)
    edit(project, "return 1", "return 0")
    assert "reusing the other results saved" in project.nox(*SELECT, ok=False)
    assert project.outcomes("unit").keys() - project.ran("unit") == {"test_bystander"}


def test_an_edit_reaches_files_through_children_threads_fixtures_and_code_objects(make):
    check_indirect_uses(make(INDIRECT, BY_FILE))


def test_so_it_does_with_sys_monitoring(fresh):
    python = json.dumps(str(machine.program("python3.14")))
    files = FEW | {name: INDIRECT[name] for name in ("tests/test_compiler.py", "tests/test_fork.py")}
    check_indirect_uses(fresh.make(files, f"{BY_FILE}python = {python}\ncoverage = 'branch'"))


def test_so_it_does_in_a_container(fresh):
    container = f"engine = 'podman', image = '{machine.image()}', options = {json.dumps(machine.online())}"
    check_indirect_uses(fresh.make(FEW, f"{BY_FILE}container = {{ {container} }}"))


def test_so_it_does_for_an_installed_wheel(fresh):
    check_indirect_uses(fresh.make(FEW, f"{BY_FILE}install.mode = 'wheel'"))


def test_so_it_does_without_coverage(make):
    check_indirect_uses(make(FEW, f"{BY_FILE}coverage = 'off'"))


def test_code_that_one_rank_runs(make):
    tests = """
        import os, calc

        def test_by_rank():
            assert [calc.two, calc.one][int(os.environ["RANK"])]()
    """
    project = make(BYSTANDER | {"tests/test_it.py": tests}, f"{BY_FILE}stages.unit.launcher = 'local'")
    project.nox(*SELECT)
    edit(project, "return 1", "return 0")
    project.nox(*SELECT, ok=False)
    assert project.ran("unit") == {"test_by_rank"}


def test_without_isolate_the_stage_is_reused_whole_or_not_at_all_and_quick_guesses(make):
    project = make(FEW, "[tool.nox-stages]\nworkers = 2", deps=["pytest-xdist"])
    project.nox(*SELECT)
    edit(project, "def one", "# A comment\ndef one")
    assert "session starts" not in project.nox(*SELECT) and not project.ran("unit")
    edit(project, "return 1", "return 2 - 1")
    output = project.nox(*QUICK)
    assert project.ran("unit") == {"test_child", "test_thread"}
    assert "--stage-quick left out 1 test. The record keeps: 1 outdated" in output
    assert "narrowed" in project.nox("-s", "ci-gate", ok=False)
    assert 'With isolate = "file"' in project.nox(*SELECT) and len(project.ran("unit")) == 3


def test_quick_names_what_it_left_out_in_a_checkout_that_has_only_the_evidence(make):
    project = make(FEW)
    project.nox(*QUICK)
    shutil.rmtree(project.root / "stage-results/runs")
    edit(project, "return 5", "return 6 - 1")
    project.write({"tests/test_new.py": "def test_new():\n    pass\n"}).nox(*QUICK)
    outdated = {test["id"] for test in project.run("unit")["tests"] if test.get("outdated")}
    assert project.ran("unit") == {"test_bystander", "test_new"} and len(outdated) == 2


def test_files_that_are_read_or_listed(make, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    lines = {
        "reads": "assert pathlib.Path('data', 'a' + '.txt').read_text()",
        "lists": f"assert not os.listdir({str(outside)!r})[1:]",
        "seeks": f"assert not os.path.exists({str(outside / 'c')!r}) and os.path.getsize('data/a.txt')",
        "scratch": "(path := tmp_path / '\\udcff').touch(), path.read_text(), open('out.txt', 'a').write('a')",
    }
    test = "import os, pathlib, calc\ndef test_{}(tmp_path):\n    calc.one()\n    {}\n"
    files = {f"tests/test_{name}.py": test.format(name, line) for name, line in lines.items()}
    project = make(files | {"data/a.txt": "a", "kernel.cu": ""}, BY_FILE)
    project.nox(*SELECT)
    project.write({"data/a.txt": "new", str(outside / "b"): ""}).nox(*SELECT)
    assert project.ran("unit") == {"test_reads", "test_lists", "test_seeks"}
    project.write({str(outside / "c"): ""}).nox(*SELECT, ok=False)
    assert project.outcomes("unit")["test_seeks"] == "failed"
    explain = ("-s", "explain", "--", "unit", "--stage-affected")
    assert "the variable MODE changed" in project.nox(*explain, "--stage-env", "MODE=1")
    assert "kernel.cu changed, and it is not known who reads it" in project.write({"kernel.cu": "x"}).nox(*explain)


@pytest.mark.parametrize("mode", ["line", "branch"])
def test_the_report_equals_a_full_runs(make, mode):
    tests = {
        "tests/test_clamp.py": "import calc\n\ndef test_clamp():\n    assert calc.clamp(-1) == 0\n",
        "tests/test_two.py": "import calc\n\ndef test_two():\n    calc.two()\n",
        "tests/test_skipped.py": "import pytest\npytest.importorskip('absent')\n",
        "src/calc/unused.py": "X = 1\n",
    }
    project = make(tests, f"{BY_FILE}coverage = '{mode}'")
    project.nox(*SELECT)
    edit(project, "def one", "# A comment\ndef one")
    project.nox("-s", "unit", "coverage-report", "--", "--stage-affected")
    assert not project.ran("unit") and len(project.outcomes("unit")) == 3 and len(project.report()["files"]) == 2
    edit(project, "return 2", "three()\n    return 2")
    explained = project.nox("-s", "explain", "--", "unit", "--stage-affected")
    assert f"tests/test_two.py::test_two: two in {SOURCE} changed" in explained and "test_clamp" not in explained
    project.nox("-s", "unit", "coverage-report", "--", "--stage-affected")
    assert project.ran("unit") == {"test_two", "tests/test_skipped.py"}
    assert "| reused |" in project.read("stage-results/report/summary.md")
    assert any(
        "tests/test_clamp.py::test_clamp" in page.read_text() for page in project.root.glob("**/report/*/*.html")
    )
    carried = project.report()["files"]
    assert "reused earlier results" in project.nox("-s", "ci-gate", ok=False)
    project.nox("-s", "unit", "coverage-report")
    assert len(project.ran("unit")) == 3 and project.report()["files"] == carried


def test_links_logs_and_databases_and_a_file_that_another_test_overwrites(make):
    lines = {
        "a_writes": "pass",
        "reads": "assert pathlib.Path('data.txt').read_text()",
        "links": "(tmp_path / 'x').symlink_to(os.path.abspath('data.txt')), (tmp_path / 'x').read_text()",
        "greps": "assert os.system('grep -q good sample.log') == 0",
        "memory": "sqlite3.connect(':memory:').close()",
        "memory_too": "sqlite3.connect(':memory:').close()",
    }
    test = "import os, pathlib, sqlite3, calc\ndef test_{}(tmp_path):\n    {}\n"
    files = {f"tests/test_{name}.py": test.format(name, line) for name, line in lines.items()}
    project = make(files | {"data.txt": "a", "sample.log": "good"}, BY_FILE)
    project.commit()
    project.nox(*SELECT)
    project.write({"data.txt": "b"}).nox(*SELECT)
    assert project.ran("unit") == {"test_reads", "test_links", "test_greps"}
    explained = project.write({"sample.log": "all good"}).nox("-s", "explain", "--", "unit", "--stage-affected")
    assert "sample.log changed" in explained
    project.write({"sample.log": "good"})
    edit(project, "pass", "open('data.txt', 'w').close()", "tests/test_a_writes.py")
    assert "data.txt changed during the run, and reused tests read that" in project.nox(*SELECT, ok=False)
    project.nox(*SELECT, ok=False)
    assert project.outcomes("unit")["test_reads"] == "failed"


def test_after_counts_and_a_program_that_a_plugin_starts_does_not(fresh):
    plugin = "import subprocess\ndef pytest_sessionstart():\n    subprocess.run(['true'])\n"
    wheel(fresh.root.parent / "wheels", "labeller", "1", files={"labeller.py": plugin})
    settings = "[tool.nox-stages]\ninstall.find-links = ['../wheels']\npytest-args = ['-p', 'labeller']\n"
    project = fresh.make(BYSTANDER | {"check.py": "assert 1\n"}, settings, ["labeller"])
    project.nox(*SELECT)
    project.write({"check.py": "assert 2\n"}).nox(*SELECT)
    assert not project.ran("unit")
    project.write({"pyproject.toml": project.read("pyproject.toml") + "after = [['python', 'check.py']]"}).nox(*SELECT)
    assert "what `after` uses cannot be seen" in project.write({"check.py": "assert 0\n"}).nox(*SELECT, ok=False)


def test_a_command_that_is_not_affected_starts_nothing(make):
    script = "import calc\nassert calc.one() == 1\nprint('the script ran')\n"
    project = make({"run.py": script}, "[tool.nox-stages.stages.unit]\ncommand = ['python', 'run.py']")
    assert "the script ran" in project.nox(*SELECT)
    edit(project, "return 2", "return 2  # a comment")
    assert "the script ran" not in project.nox(*SELECT)
    edit(project, "return 1", "return 0")
    project.nox(*SELECT, ok=False)


def test_a_full_run_names_a_failure_that_selection_would_have_missed(make, tmp_path):
    switch = tmp_path / "switch"
    test = f"import os, calc\n\ndef test_it():\n    assert not os.path.exists('{switch}.py')\n"
    project = make({"tests/test_it.py": test})
    project.nox(*SELECT)
    switch.with_suffix(".py").touch()
    assert "--stage-affected would have missed tests/test_it.py::test_it" in project.nox("-s", "unit", ok=False)
    project.nox(*SELECT, ok=False)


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
    flag, hold = tmp_path / "flag.py", tmp_path / "hold.py"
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
