"""`nox -s watch`, through real saves and keys."""

import os
import pty
import select
import signal
import subprocess
import sys
import termios

import pytest

import machine
from projects import CALC, eventually
from wheels import wheel

pytestmark = pytest.mark.slow

TESTS = {
    "tests/test_it.py": """
        import calc
        def test_one():
            assert calc.one() == 1
        def test_two():
            assert calc.two() == 2
    """
}


class Watch:
    def __init__(self, project, *args):
        self._project, self.nox, self._seen = project, project.start("-s", "watch", "--", *args), 0

    def until(self, text):
        """What was printed from the last wait until the text, and until `watch` was idle again."""

        def new():
            return self.nox.output[self._seen :]

        assert eventually(lambda: text in new() and new().endswith("quits)\n"), 90), self.nox.output
        found = new()
        self._seen += len(found)
        return found

    def save(self, files, text):
        self._project.write(files)
        return self.until(text)

    def stop(self):
        self.nox.process.send_signal(signal.SIGINT)
        self.nox.finish(within=30)
        assert not self._project.survivors()


def test_it_runs_what_a_save_affects_and_survives_mistakes(make):
    project = make(TESTS)
    project.commit()
    watch, source = Watch(project, "unit"), "src/calc/__init__.py"
    watch.until("2 passed")
    output = watch.save({source: CALC.replace("return 1", "return 7")}, "1 failed, 1 passed")
    quick, _, rest = output.partition("running the other tests of unit")
    assert "src/calc/__init__.py changed" in quick and "assert 7 == 1" in quick and "left out 1 test" in quick
    assert "1 failed, 1 passed" in rest and project.ran("unit") == {"test_one", "test_two"}
    assert "session starts" not in output and "reusing" not in output
    assert "SyntaxError" in watch.save({source: CALC + "def (:\n"}, "failed")
    watch.save({source: CALC}, "2 passed")
    assert "no_such_module" in watch.save({"tests/conftest.py": "import no_such_module\n"}, "before its session began")
    watch.save({"tests/conftest.py": "", "tests/new/test_new.py": "def test_new():\n    pass\n"}, "3 passed")
    settings = project.read("pyproject.toml")
    watch.save({"pyproject.toml": settings + "[tool.nox-stages]\nretrys = 1\n"}, "Did you mean retries?")
    watch.save({"pyproject.toml": settings + "[tool.nox-stages]\nignore = ['tests/new']\n"}, "2 passed")
    watch.stop()
    assert "Tests passed" in project.nox("-s", "coverage-report") and project.covered() == {"one", "two"}


def test_a_save_during_a_run_is_not_lost_and_the_tests_own_files_start_no_endless_runs(make):
    tests = """
        import pathlib, time, calc
        def test_one():
            pathlib.Path("output.txt").write_text(str(time.time()))
            while pathlib.Path(".nox/hold").exists():
                time.sleep(0.05)
            assert calc.one() == 1
    """
    project = make({"tests/test_it.py": tests, ".nox/hold": ""})
    watch = Watch(project)
    assert eventually((project.root / "output.txt").exists, 120)
    project.write({"src/calc/__init__.py": CALC.replace("return 1", "return 7")})
    (project.root / ".nox/hold").unlink()
    output = watch.until("not running again for output.txt")
    assert "1 passed" in output and project.outcomes("unit") == {"test_one": "failed"}
    watch.stop()


def test_a_save_interrupts_the_rest_and_an_ignored_file_counts_only_if_a_test_reads_it(make):
    slow = """
        import pathlib, time
        def test_slow():
            assert pathlib.Path("local.cfg").read_text()
            while pathlib.Path(".nox/hold-rest").exists():
                pathlib.Path(".nox/holding").touch()
                time.sleep(0.05)
    """
    project = make({**TESTS, "tests/test_slow.py": slow, "local.cfg": "a", ".gitignore": "*.cfg\n"})
    project.commit()
    watch, source = Watch(project), "src/calc/__init__.py"
    watch.until("3 passed")
    project.write({".nox/hold-rest": "", source: CALC.replace("return 1", "return 2 - 1")})
    assert eventually((project.root / ".nox/holding").exists)
    project.write({source: CALC.replace("return 1", "return 7")})
    assert eventually(lambda: "assert 7 == 1" in watch.nox.output)
    (project.root / ".nox/hold-rest").unlink()
    assert "interrupted" not in watch.until("1 failed, 2 passed")
    output = watch.save({"other.cfg": "a", "local.cfg": ""}, "2 failed, 1 passed")
    assert "local.cfg changed" in output and "other.cfg changed" not in output
    watch.stop()


def test_a_preloaded_dependency_is_imported_again_only_once_it_has_changed(fresh):
    def release(version):
        code = f"VERSION = {version}\nwith open('.nox/imports', 'a') as log:\n    log.write('{version}')\n"
        wheel(fresh.root.parent / "wheels", "heavy", version, files={"heavy.py": code})

    release("1")
    release("2")
    tests = "import calc, heavy\ndef test_it():\n    assert calc.one() == heavy.VERSION\n"
    settings = "[tool.nox-stages]\npreload = ['heavy']\ninstall.find-links = ['../wheels']\n"
    project = fresh.make({"tests/test_it.py": tests}, settings, ["heavy==1"])
    watch = Watch(project, "unit")
    watch.until("1 passed")
    watch.save({"src/calc/__init__.py": CALC.replace("return 1", "return 2")}, "1 failed")
    watch.save({"pyproject.toml": project.read("pyproject.toml").replace("==1", "==2")}, "1 passed")
    assert project.read(".nox/imports") == "12"
    [module] = project.root.glob(".nox/stages/envs/py_default/lib/*/site-packages/heavy.py")
    text = module.read_text()
    module.unlink()  # it may be a link into uv's cache
    module.write_text(text.replace("= 2", "= 33"))
    watch.save({"src/calc/__init__.py": CALC.replace("return 1", "return 33")}, "1 passed")
    watch.nox.process.kill()
    watch.nox.finish(ok=False)
    assert eventually(lambda: not project.survivors(), 20)


def test_a_container_and_its_warm_interpreter_last_from_save_to_save(fresh):
    settings = f"[tool.nox-stages]\npreload = ['iniconfig']\ncontainer.image = '{machine.image()}'\n"
    settings += f"container.options = {machine.online()}\n"
    tests = """
        import calc, os
        def test_it():
            print(os.getppid(), file=open(".nox/parents", "a"))
            assert calc.one() == 1
    """
    project = fresh.make({"tests/test_it.py": tests}, settings)
    watch = Watch(project, "unit")
    assert "starting cold" not in watch.until("1 passed")
    watch.save({"src/calc/__init__.py": CALC.replace("return 1", "return 2")}, "1 failed")
    watch.stop()
    first, second = project.read(".nox/parents").split()
    assert first == second


def test_keys_work_without_enter_and_the_terminal_is_restored(make):
    project = make({**TESTS, "tests/test_bad.py": "def test_bad():\n    assert 0\n"})
    ours, theirs = pty.openpty()
    mode = termios.tcgetattr(theirs)
    command = ["setsid", "--ctty", "--wait", sys.executable, "-m", "nox", "-s", "watch"]
    nox = subprocess.Popen(command, cwd=project.root, env=project.env, stdin=theirs, stdout=theirs, stderr=theirs)

    def press(key):
        os.write(ours, key)
        seen = b""
        while b"q: quit" not in seen:
            assert select.select([ours], [], [], 120)[0], seen
            seen += os.read(ours, 4096)
        return project.ran("unit")

    try:
        assert press(b"") == press(b"a") == {"test_one", "test_two", "test_bad"}
        assert press(b"f") == {"test_bad"} and len(project.outcomes("unit")) == 3
        os.write(ours, b"q")
        assert nox.wait(30) == 0 and termios.tcgetattr(theirs) == mode
    finally:
        os.close(ours)
        os.close(theirs)


@pytest.mark.parametrize(
    ("settings", "args", "ok", "message"),
    [
        ("", ["--", "uint"], False, 'uint is neither a stage nor a test. Did you mean "unit"?'),
        ("", ["--", "--co"], False, "--co runs no test"),
        ("[tool.nox-stages.stages.watch]\ntests = ['tests']", [], True, "2 passed"),
    ],
    ids=["a misspelt stage", "an option that only prints", "a stage of that name"],
)
def test_it_does_not_start_watching_with(make, settings, args, ok, message):
    assert message in make(TESTS, settings).nox("-s", "watch", *args, ok=ok)


def test_a_warm_interpreter_that_dies_leaves_nothing_and_one_that_becomes_measured_is_given_up(fresh):
    wheel(fresh.root.parent / "wheels", "heavy", "1")
    tests = """
        import os, subprocess, time, calc, heavy
        def test_it():
            if calc.one() == 2:
                print(subprocess.Popen(["setsid", "sleep", "600"]).pid, file=open(".nox/child", "w"), flush=True)
                os.kill(os.getppid(), 9)
                time.sleep(600)
    """
    settings = "[tool.nox-stages]\npreload = ['heavy']\ninstall.find-links = ['../wheels']\n"
    project = fresh.make({"tests/test_it.py": tests}, settings, ["heavy"])
    watch = Watch(project)
    watch.until("1 passed")
    watch.save({"src/calc/__init__.py": CALC.replace("return 1", "return 2")}, "1 crashed")
    assert eventually(lambda: int(project.read(".nox/child")) not in project.survivors(), 10)
    assert "starting cold" not in watch.save({"src/calc/__init__.py": CALC}, "1 passed")
    watch.save({".coveragerc": "[run]\nsource = calc, heavy\n"}, "heavy is measured")
    watch.stop()
