"""Coverage from every kind of child process."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import machine
from projects import PASSING, Project

# Each kind of child calls the function of its own name, and nothing else does.
KINDS = """
    subprocess cleared_environment other_folder other_settings through_a_shell grandchild fork spawn forkserver
    pool executor os_exit after_fork before_exec after_exec exec_with_cleared_environment posix_spawn
    spawn_after_clearing sigterm own_sigterm_handler
    sigterm_to_itself restored_sigterm interrupt exception thread exit_handler late sigkill group_sigkill killed
""".split()
SOURCE = "".join(f"def {kind}(*_):\n    return 1\n" for kind in KINDS)
CHILDREN = """
    import concurrent.futures, multiprocessing, os, pathlib, signal, subprocess, sys
    import pytest
    from calc import kinds

    def python(code):
        return [sys.executable, "-c", "import os, signal, sys, time; from calc import kinds; " + code]

    def run(code, status=0, **options):
        done = subprocess.run(python(code), capture_output=True, timeout=200, **options)
        assert done.returncode == status, done.stderr
        assert status or not done.stderr

    def test_subprocesses(tmp_path):
        run("kinds.subprocess()")
        run("kinds.cleared_environment()", env={})
        run("kinds.other_folder()", cwd=tmp_path)
        run("os.environ['COVERAGE_RCFILE']; kinds.other_settings()", env={**os.environ, "COVERAGE_RCFILE": "nowhere"})
        run(f"import subprocess; subprocess.run({python('kinds.grandchild()')}, env={{}})")
        subprocess.run(["/bin/sh", "-c", '"$@"', "sh", *python("kinds.through_a_shell()")], env={}, check=True)
        assert os.waitpid(os.posix_spawn(sys.executable, python("kinds.posix_spawn()"), {}), 0)[1] == 0

    @pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
    def test_multiprocessing(method):
        child = multiprocessing.get_context(method).Process(target=getattr(kinds, method))
        child.start()
        child.join()
        assert child.exitcode == 0

    def test_own_variables_cleared(monkeypatch):
        for name in list(os.environ):
            monkeypatch.delenv(name)
        monkeypatch.setenv("PYTHONPATH", "elsewhere")
        child = multiprocessing.get_context("spawn").Process(target=kinds.spawn_after_clearing)
        child.start()
        child.join()
        assert dict(os.environ) == {"PYTHONPATH": "elsewhere"}

    def test_wrong_variables_get_the_usual_error():
        with pytest.raises(TypeError, match="mapping"):
            os.execve(sys.executable, ["python"], 3)

    def test_pools():
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert pool.map(kinds.pool, [1, 2]) == [1, 1]
        with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as executor:
            assert executor.submit(kinds.executor).result() == 1

    def test_exits():
        run("kinds.os_exit(); os._exit(0)")
        run("kinds.exception(); 1 / 0", 1)
        run("kinds.interrupt(); signal.signal(2, signal.default_int_handler); signal.raise_signal(2)", -2)
        run("kinds.sigterm_to_itself(); os.kill(os.getpid(), 15); print(1 / 0)", -15)
        run("import atexit; atexit.register(kinds.exit_handler)")
        run("import threading; threading.Timer(0.1, kinds.thread).start()")
        if (pid := os.fork()) == 0:
            kinds.after_fork()
            os._exit(3)
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 3

    def test_forking_gives_no_warning(recwarn):  # Python drops this one where a filter makes it an error
        for _ in range(5):
            if (pid := os.fork()) == 0:
                os._exit(0)
            os.waitpid(pid, 0)
        assert not recwarn.list

    def test_monitoring_serves_where_it_can():
        has_branches = 'coverage = "branch"' in pathlib.Path("pyproject.toml").read_text()
        assert (sys.gettrace() is None) == (sys.version_info >= ((3, 14) if has_branches else (3, 12)))

    def test_exec():
        run(f"kinds.before_exec(); os.execv(sys.executable, {python('kinds.after_exec()')})")
        run(f"os.execve(sys.executable, {python('kinds.exec_with_cleared_environment()')}, {{}})")

    @pytest.mark.parametrize("code, number, status", [
        ("kinds.sigterm()", 15, -15),
        ("signal.signal(15, lambda *_: sys.exit(kinds.own_sigterm_handler()))", 15, 1),
        ("signal.signal(15, signal.signal(15, print)); kinds.restored_sigterm()", 15, -15),
        ("kinds.sigkill()", 9, -9),
    ], ids=["term", "handled", "restored", "kill"])
    def test_signal(code, number, status):
        with subprocess.Popen(python(code + "; print(flush=True); time.sleep(200)"), stdout=subprocess.PIPE) as child:
            child.stdout.readline()
            child.send_signal(number)
        assert child.returncode == status

    def test_killed_with_its_group():
        command = python("kinds.group_sigkill(); print(flush=True); sys.stdin.read(); os._exit(7)")
        with subprocess.Popen(command, stdin=-1, stdout=-1, start_new_session=True) as child:
            child.stdout.readline()
            os.killpg(child.pid, 9)
        assert child.returncode == -9

    def test_killed_by_a_shell():
        with subprocess.Popen(python("kinds.killed(); print(flush=True); time.sleep(200)"), stdout=-1) as child:
            child.stdout.readline()
            subprocess.run(["sh", "-c", f"kill -9 {child.pid}"], check=True)

    def test_child_that_outlives_pytest():
        waits = "parent = os.getppid(); print(flush=True)\\nwhile os.getppid() == parent: time.sleep(0.01)\\n"
        LATE.append(subprocess.Popen(python(waits + "kinds.late()"), stdout=subprocess.PIPE))
        LATE[0].stdout.readline()

    LATE = []
"""
FILES = {"src/calc/kinds.py": SOURCE, "tests/test_children.py": CHILDREN}
NO_LOG = "a Python process could not write down its coverage, as when the disk is full"
STRICT = '[tool.pytest.ini_options]\nfilterwarnings = ["error"]\n'


def check_every_child_counts(project):
    lines = project.report()["files"]["src/calc/kinds.py"]["executed_lines"]
    assert [kind for number, kind in enumerate(KINDS, 1) if 2 * number not in lines] == ["killed"]
    [gap] = project.run("unit")["coverage"]["gaps"]
    assert gap == "`python -c ...`, started by tests/test_children.py::test_killed_by_a_shell, ended without saving"
    assert "test_killed_by_a_shell" in project.read("stage-results/report/summary.md")


@pytest.mark.parametrize(
    ("python", "mode", "deps"),
    [
        ("3.10", "branch", ["pytest==7.0.0", "coverage[toml]==7.10.6"]),
        ("3.12", "line", ["coverage==7.10.6"]),
        ("3.13", "line", []),
        ("3.15", "branch", []),
    ],
)
def test_every_kind_of_child(fresh, python, mode, deps):
    machine.python(python)
    fresh.make(FILES, f'{STRICT}[tool.nox-stages]\npython = "{python}"\ncoverage = "{mode}"', deps)
    fresh.nox("-s", "unit", "coverage-report")
    check_every_child_counts(fresh)


def test_every_kind_of_child_where_nothing_may_be_installed(fresh, tmp_path):
    fresh.make(FILES, f'{STRICT}[tool.nox-stages]\ninstall.mode = "existing"\ncoverage = "branch"')
    uv, python = [sys.executable, "-m", "uv", "--quiet"], tmp_path / "venv/bin/python"
    for words in (
        ["venv", "--python", machine.python("3.12"), tmp_path / "venv"],
        ["pip", "install", "--compile-bytecode", "--python", python, "pytest", "coverage", "--editable", "."],
    ):
        subprocess.run([*uv, *words], cwd=fresh.root, env=fresh.env, check=True, timeout=240)
    fresh.env["PATH"] = f"{python.parent}:{fresh.env['PATH']}"
    fresh.nox("-s", "unit", "coverage-report")
    assert fresh.run("unit")["inputs"]["python_version"].startswith("3.12")
    check_every_child_counts(fresh)


def gaps(project, stage="unit"):
    return sorted(gap.rpartition("::")[2] for gap in project.run(stage)["coverage"].get("gaps", ()))


def test_children_that_cannot_be_measured_are_named(make):
    tests = f"""
        import subprocess, sys, calc

        def run(*words, python=sys.executable):
            subprocess.run([python, *words], check=True)

        def test_exit_while_open_is_replaced():
            run("-c", "import calc, builtins, os; calc.two(); builtins.open = os.open = 0; os._exit(0)")

        def test_no_descriptor_left():
            run("-c", "import calc, resource; resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))")

        def test_killed_while_stuck_in_c():
            code = "import calc, ctypes; ctypes.PyDLL(None).system(b'echo; exec cat')"
            with subprocess.Popen([sys.executable, "-c", code], stdin=-1, stdout=-1) as child:
                child.stdout.readline(), child.kill()
            assert child.returncode == -9

        def test_replaced_tracer():
            run("-c", "import calc, sys; sys.settrace(lambda *_: None)")

        def test_without_site():
            run("-S", "-c", "pass")

        def test_other_environment():
            run("-c", "pass", python={machine.python("3.12")!r})

        def test_no_loss():
            run("-c", "pass"), run("-I", "-c", "import calc; calc.three()"), run("-S", "--version")
            subprocess.run([sys.executable, "-c", "import os; os.kill(os.getpid(), 9)"])
            subprocess.run([sys.executable, "-c", "import calc"], preexec_fn=int)
            subprocess.run(["true"], preexec_fn=int)
    """
    project = make({"tests/test_it.py": tests}, '[tool.coverage.run]\ncore = "ctrace"')
    project.nox("-s", "unit", "coverage-report")
    assert project.covered() == {"two", "three"}
    assert [gap.partition(":")[0] for gap in gaps(project)] == [
        NO_LOG,
        "test_killed_while_stuck_in_c, ended without saving",
        "test_no_descriptor_left, ended without saving",
        "test_other_environment, was not measured",
        "test_replaced_tracer, stopped being measured when its trace function was replaced",
        "test_without_site, was not measured",
    ]


@pytest.mark.parametrize("room", ["size=1m", "nr_inodes=200"], ids=["no bytes", "no files"])
def test_a_child_that_starts_on_a_full_disk_is_named(make, room):
    machine.root()
    tests = """
        import contextlib, pathlib, shutil, subprocess, sys, calc
        def test_it():
            (folder := pathlib.Path(".nox/stages/work/filler")).mkdir()
            with contextlib.suppress(OSError):
                for number in range(1000):
                    (folder / str(number)).write_bytes(bytes(4096))
            subprocess.run([sys.executable, "-c", "import calc; calc.two()"], check=True)
            shutil.rmtree(folder)
    """
    project = make({"tests/test_it.py": tests})
    (work := project.root / ".nox/stages/work").mkdir(parents=True, exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", room, "tmpfs", work], check=True, timeout=60)
    try:
        project.nox("-s", "unit")
    finally:
        subprocess.run(["umount", "--lazy", work], check=True, timeout=60)
    assert gaps(project) == [NO_LOG]


def test_a_child_with_its_own_variables_counts_where_there_is_no_proc(make):
    """As on macOS."""
    machine.root()
    tests = """
        import subprocess, sys
        PARENT = "import subprocess, sys; subprocess.run([sys.executable, '-c', 'import calc; calc.two()'], env={})"
        def test_it():
            hide = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /proc && exec "$@"', "sh"]
            subprocess.run([*hide, sys.executable, "-c", PARENT], check=True)
    """
    project = make({"tests/test_it.py": tests})
    project.nox("-s", "unit", "coverage-report")
    assert project.covered() == {"two"}


def test_a_notebooks_kernel_counts(make):
    cell = {"cell_type": "code", "execution_count": None, "metadata": {}, "outputs": []}
    cells = [cell | {"source": "import calc\nnumber = calc.two()"}]
    notebook = json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4})
    settings = '[tool.pytest.ini_options]\naddopts = "--nbval-lax --cov=calc"'
    project = make({"tests/demo.ipynb": notebook}, settings, ["nbval", "ipykernel", "pytest-cov"])
    project.nox("-s", "unit", "coverage-report")
    assert project.covered() == {"two"}
    assert gaps(project) == []


def test_children_of_another_user_count_or_are_named():
    machine.root()
    tests = """
        import os, subprocess, sys, calc

        def test_changes_user():
            subprocess.run([sys.executable, "-c", "import os, calc; os.setuid(65534); calc.two()"], check=True)

        def test_starts_as_another_user():
            subprocess.run(["/usr/bin/python3", "-c", "pass"], user=65534, check=True, cwd="/")
    """
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        project = Project(Path(folder, "project")).make({"tests/test_it.py": tests})
        project.nox("-s", "unit", "coverage-report")
        assert project.covered() == {"two"}
        assert [gap.partition(":")[0] for gap in gaps(project)] == ["test_starts_as_another_user, was not measured"]


def test_subinterpreters_count(fresh):
    machine.python("3.14")
    tests = """
        from concurrent import interpreters
        from concurrent.futures import InterpreterPoolExecutor
        import calc

        def test_it(capfd):
            interpreter = interpreters.create()
            interpreter.exec("import calc; calc.two()")
            interpreter.close()
            with InterpreterPoolExecutor(1) as pool:
                assert pool.submit(calc.three).result() == 3
            assert capfd.readouterr() == ("", "")
    """
    fresh.make({"tests/test_it.py": tests}, '[tool.nox-stages]\npython = "3.14"\ncoverage = "branch"')
    fresh.nox("-s", "unit", "coverage-report")
    assert fresh.covered() == {"two", "three"}
    assert gaps(fresh) == []


def test_persistent_data_loader_workers_count(make):
    tests = """
        import calc
        from torch.utils.data import DataLoader

        LOADER = DataLoader([0, 1], num_workers=1, persistent_workers=True, collate_fn=lambda _: calc.two())

        def test_it():
            assert list(LOADER) == [2, 2]
    """
    project = make({"tests/test_it.py": tests}, deps=machine.torch())
    project.nox("-s", "unit", "coverage-report")
    assert project.covered() == {"two"}
    assert gaps(project) == []


def test_no_argument_or_parameter_is_written_down(make):
    tests = """
        import os, pathlib, subprocess, sys, pytest, calc
        SECRET = "hunter2"[::-1] * 2

        @pytest.mark.parametrize("word", [SECRET])
        def test_it(word):
            for flags in ([], ["-S"]):
                subprocess.run([sys.executable, *flags, "-c", f"{word!r}; import calc", word], cwd="src", check=True)
            launch = pathlib.Path(os.environ["NOX_STAGES_JOB"].split(os.pathsep)[1])
            texts = [path.read_text() for path in launch.rglob("*") if path.is_file()]
            assert any("python -S -c ..." in text for text in texts) and not any(word in text for text in texts)
    """
    make({"tests/test_it.py": tests}).nox("-s", "unit")


BREAKS_SAVING = """
import os
from nox_stages_agent.runtime import process
if os.environ.get("RANK") == "1" or os.environ.get("PYTEST_XDIST_WORKER") == "gw1":
    process.current._meter.save = None
"""


def test_rank_that_never_saves_fails_the_run(make):
    files = {"tests/distributed/test_it.py": BREAKS_SAVING + PASSING}
    project = make(files, '[tool.nox-stages.stages.distributed]\nlauncher = "local"')
    project.nox("-s", "distributed", ok=False)
    assert project.outcomes("distributed") == {"test_one": "passed"}
    assert "coverage is missing from rank 1 (could not save coverage" in project.run("distributed")["reason"]


def test_xdist_workers_count_and_one_that_never_saves_fails_the_run(make):
    tests = PASSING + "def test_two():\n    assert calc.two() == 2\n"
    project = make({"tests/test_it.py": tests}, "[tool.nox-stages]\nworkers = 2", ["pytest-xdist"])
    project.nox("-s", "unit", "coverage-report")
    assert project.covered() == {"one", "two"}

    output = project.write({"tests/conftest.py": BREAKS_SAVING}).nox("-s", "unit", ok=False)
    assert set(project.outcomes("unit").values()) == {"passed"}
    assert "coverage is missing from" in output
    assert "gw1" in project.run("unit")["reason"]
    assert "is unfinished: coverage is missing from" in project.nox("-s", "coverage-combine", ok=False)


def test_a_fork_under_a_fake_file_system_counts(make):
    tests = """
        import os, calc.late
        def test_it(fs):
            if not (pid := os.fork()):
                os._exit(calc.late.status())
            assert os.waitpid(pid, 0)[1] == 0
    """
    project = make({"tests/test_it.py": tests, "src/calc/late.py": "def status():\n    return 0\n"}, deps=["pyfakefs"])
    project.nox("-s", "unit", "coverage-report")
    assert project.report()["files"]["src/calc/late.py"]["missing_lines"] == []


def test_a_child_loads_coverage_only_when_it_comes_to_measured_code(make, tmp_path):
    script = tmp_path / "tool.py"
    script.write_text(
        "import sys, iniconfig\n"
        "def is_measured():\n"
        "    return bool(sys.gettrace() or (hasattr(sys, 'monitoring') and sys.monitoring.get_tool(4)))\n"
        "assert not is_measured()\nimport calc\nassert is_measured() and calc.two()\n"
    )
    tests = (
        f"import subprocess, sys\ndef test_it():\n    subprocess.run([sys.executable, {str(script)!r}], check=True)\n"
    )
    project = make({"tests/test_it.py": tests})
    project.nox("-s", "unit", "coverage-report")
    assert project.covered() == {"two"}


def test_a_child_measures_a_package_whose_folder_has_another_name(fresh):
    settings = """
        [project]
        name = "calc"
        version = "1"
        [tool.setuptools]
        packages = ["calc"]
        package-dir = { calc = "lib" }
        [tool.coverage.run]
        source = ["calc"]
    """
    child = "subprocess.run([sys.executable, '-c', 'import calc; calc.two()'], check=True)"
    tests = f"import subprocess, sys, calc\ndef test_it():\n    {child}\n"
    fresh.make({"pyproject.toml": settings, "lib/__init__.py": "def two():\n    return 2\n", "tests/test_it.py": tests})
    (fresh.root / "src/calc/__init__.py").unlink()
    fresh.nox("-s", "unit", "coverage-report")
    assert fresh.report()["files"]["lib/__init__.py"]["executed_lines"] == [1, 2]
