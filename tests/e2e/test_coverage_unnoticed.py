"""A measured process behaves as it does by hand."""

import pytest

import machine
from projects import PASSING

pytestmark = pytest.mark.slow

TESTS = """
    import gc, inspect, os, pickle, posix, signal, subprocess, sys
    from unittest import mock
    import calc.ends, pytest

    def run(code, **variables):
        env = os.environ | variables
        done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=200, env=env)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    @pytest.mark.parametrize("start", ["pass", "import calc"])
    def test_process_looks_the_same(start):
        code = start + '''; import os, sys, gc
    print(sorted(sys.modules), len(sys.meta_path), sys.path, gc.get_freeze_count())
    print(os.listdir("/proc/self/fd"), len(os.listdir("/proc/self/task")))
    import signal; print([repr(signal.getsignal(number)) for number in (signal.SIGTERM, signal.SIGURG)])'''
        assert run(code) == run(code, NOX_STAGES_JOB="")

    def test_modules_that_we_use_work_for_the_project():
        run("import calc, ctypes, json, re, threading; assert ctypes.CFUNCTYPE(ctypes.c_int)(calc.one)() == 1")

    @pytest.mark.parametrize("name", ["_exit", "setuid", "fork", "kill", "execve", "putenv"])
    def test_functions_are_built_in(name):
        function = getattr(os, name)
        assert function is getattr(posix, name) is pickle.loads(pickle.dumps(function))
        assert inspect.isbuiltin(function) and type("Holder", (), {"it": function})().it is function
        assert repr(function) == f"<built-in function {name}>"
        assert mock.create_autospec(function) and inspect.signature(function) is not None

    def test_decimal_is_a_number():
        run("import calc, decimal, fractions; assert decimal.Decimal(1) == fractions.Fraction(1)")

    def test_a_trace_function_stays():
        code = "import sys; seen = []; sys.settrace(lambda frame, *_: seen.append(frame.f_code.co_name))"
        run(code + "; import calc; calc.one(); assert 'one' in seen")

    def test_what_a_child_has_replaced_is_not_called():
        run('''import builtins, os, sys
    seen, real = [], builtins.__import__
    def guard(name, *args, **kwargs):
        assert name.startswith(("calc", "_io")), name  # Python imports `_io` to read a module
        return real(name, *args, **kwargs)
    builtins.__import__ = guard
    builtins.open = os.getcwd = lambda *args, **kwargs: seen.append("a mock")
    sys.meta_path.insert(0, type("Hook", (), {"find_spec": staticmethod(lambda name, *_: seen.append(name))}))
    import calc.guarded
    assert calc.guarded.run() and seen == ["calc", "calc.guarded"] and builtins.__import__ is guard, seen''')

    def test_mocks_are_not_called():
        with mock.patch("os.path.isfile") as isfile, mock.patch("os.stat") as stat:
            subprocess.run(["true"], check=True)
        assert not (isfile.called or stat.called)

    def test_a_signal_handlers_error_is_not_lost():
        code = '''import signal, time
    signal.signal(signal.SIGALRM, lambda *_: 1 / 0)
    try:
        signal.setitimer(0, 0.01); exec(compile("", "own.py", "exec")); time.sleep(60)
    except ZeroDivisionError:
        print("raised")'''
        assert run(code) == "raised\\n"

    def test_raised_sigterm_ends_a_thread_at_once():
        end = "lambda: (signal.raise_signal(15), os._exit(7))"
        code = f"import os, signal, threading; threading.Thread(target={end}).start()"
        assert subprocess.run([sys.executable, "-c", code], timeout=200).returncode == -15

    def test_garbage_is_collected():
        assert gc.isenabled()

    def test_objects_are_finalised():
        code = "import calc, os\\nclass A:\\n def __del__(self, write=os.write): write(1, b'gone')\\na = A(); a.me = a"
        assert run(code) == "gone"

    BLOCKED = {
        "reading": "sys.stdin.read()",
        "in_a_thread": "t = threading.Thread(target=lambda: (sys.stdin.read(), os._exit(7))); t.start(); t.join()",
        "in_c": "lock = ctypes.create_string_buffer(64); [ctypes.CDLL(None).pthread_mutex_lock(lock) for _ in 'ab']",
        "with_the_gil": "ctypes.PyDLL(None).system(b'exec cat')",
    }

    @pytest.mark.parametrize("how, sender", [name.rsplit("_", 1) for name in dir(calc.ends) if name[0] != "_"])
    def test_sigterm_ends_a_child_where_it_is(how, sender):
        code = f"import ctypes, os, sys, threading, calc.ends; calc.ends.{how}_{sender}(); print(flush=True); "
        command = [sys.executable, "-c", code + BLOCKED[how] + "; os._exit(7)"]
        with subprocess.Popen(command, stdin=-1, stdout=-1, start_new_session=True) as child:
            child.stdout.readline()
            if sender == "shell":
                subprocess.run(["sh", "-c", f"kill {child.pid}"], check=True)
            else:
                (os.killpg if sender == "group" else os.kill)(child.pid, signal.SIGTERM)
            if how != "with_the_gil":
                child.stdin.close()
            assert child.wait(120) == -15
"""
ENDS = [
    f"{how}_{sender}"
    for how in ("reading", "in_a_thread", "in_c", "with_the_gil")
    for sender in ("python", "group", "shell")
    if (how, sender) != ("in_a_thread", "shell")  # other threads may then run while the main one saves
]
LEAVES_A_FILE_OPEN = "def pytest_configure(config):\n    config.log = open('log', 'w')\n    config.log.write('x')\n"


@pytest.mark.parametrize("python", ["3.10", "3.15"])
def test_children_cannot_tell(fresh, python):
    machine.python(python)
    files = {
        "tests/test_it.py": TESTS,
        "tests/conftest.py": LEAVES_A_FILE_OPEN,
        "src/calc/guarded.py": "def run():\n    return 1\n",
        "src/calc/ends.py": "".join(f"def {name}():\n    return 1\n" for name in ENDS),
    }
    fresh.make(files, f'[tool.nox-stages]\npython = "{python}"').nox("-s", "unit", "coverage-report")
    for name in ("ends", "guarded"):
        assert fresh.report()["files"][f"src/calc/{name}.py"]["missing_lines"] == []
    gaps = fresh.run("unit")["coverage"].get("gaps", [])
    assert ["a trace function of its own" in gap for gap in gaps] == ([True] if python == "3.10" else [])
    assert fresh.read("log") == "x"


def test_dotted_source_imports_its_package_once(make):
    files = {
        "src/calc/__init__.py": "print(file=open('imports', 'a'), flush=True)\n",
        "src/calc/ops.py": "X = 1\n",
        "tests/test_it.py": "import calc.ops\ndef test_it():\n    assert calc.ops.X\n",
    }
    project = make(files, '[tool.nox-stages]\nreport.source = ["calc.ops"]')
    project.nox("-s", "unit", "coverage-report")
    assert project.read("imports") == "\n"
    assert list(project.report()["files"]) == ["src/calc/ops.py"]


RIVALS = """
    import subprocess, sys, threading
    import calc, calc.other

    def test_it():
        assert calc.other.five() == calc.clamp(5)
        thread = threading.Thread(target=lambda: (calc.two(), calc.other.five()))
        thread.start(), thread.join()

    def test_measurement_in_a_child():
        code = "import calc, coverage; c = coverage.Coverage(None); c.start(); calc.three(); c.stop(); calc.four(); "
        code += "assert c.get_data().lines(calc.__file__) == [10]"
        subprocess.run([sys.executable, "-W", "error", "-c", code], check=True)
"""


@pytest.mark.parametrize(("python", "mode"), [("3.11", "branch"), ("3.13", "line")])
def test_the_projects_own_measurements_run_beside_ours(fresh, python, mode):
    machine.python(python)
    settings = f"""
        [tool.nox-stages]
        python = "{python}"
        coverage = "{mode}"
        stages.smoke.command = ["python", "-m", "pytest", "--cov=calc.other", "--cov-fail-under=100"]
    """
    files = {
        "tests/test_it.py": RIVALS,
        "tests/test_one.py": PASSING,
        "src/calc/other.py": "def five():\n    return 5\n",
    }
    output = fresh.make(files, settings, ["pytest-cov"]).nox("-s", "smoke", "coverage-report")
    assert "Required test coverage of 100% reached" in output
    assert fresh.covered() == {"one", "two", "three", "four"}
    assert fresh.report()["totals"].get("covered_branches") == (1 if mode == "branch" else None)
    assert "gaps" not in fresh.run("smoke")["coverage"]


def test_an_import_hook_runs_no_more_than_under_coverage_run(make):
    tests = """
        import calc, sys
        def test_it():
            missing = []
            sys.meta_path.append(type("Last", (), {"find_spec": staticmethod(lambda name, *_: missing.append(name))}))
            import pickle
            assert missing == []
    """
    project = make({"tests/test_it.py": tests})
    project.nox("-s", "unit")


@pytest.mark.parametrize("load", ["import calc; calc.two()", "threading.Thread(target=later).start()"])
def test_code_that_a_plugin_runs_while_pytest_starts_is_measured(make, load):
    plugin = f"import threading\ndef later():\n    import calc\n    calc.two()\n{load}\n"
    project = make(
        {"early.py": plugin, "tests/test_it.py": PASSING}, '[tool.nox-stages]\npytest-args = ["-p", "early"]'
    )
    project.nox("-s", "unit", "coverage-report")
    assert project.covered() == {"one", "two"}
    assert 1 in project.report()["files"]["src/calc/__init__.py"]["executed_lines"]


@pytest.mark.parametrize(
    "hook", ["", "def pytest_collect_file(file_path):\n    file_path.suffix == '.json' and calc.two()"]
)
def test_a_walk_through_data_loses_no_coverage(make, hook):
    files = {"tests/conftest.py": f"import calc\n{hook}\n", "tests/data/more/a.json": "", "tests/test_it.py": PASSING}
    project = make(files, deps=[] if hook else ["pytest<9"])
    project.nox("-s", "unit", "coverage-report")
    executed = project.report()["files"]["src/calc/__init__.py"]["executed_lines"]
    assert (2 in executed, 6 in executed) == (True, bool(hook))
    assert "gaps" not in project.run("unit")["coverage"]
