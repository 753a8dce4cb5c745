"""Which failures have one cause. The tracebacks are a real pytest's, in each of its styles."""

import json
import subprocess
import sys

import pytest
from msgspec.structs import replace

from calls import record
from nox_stages.results import causes, tracebacks
from nox_stages.results import record as records
from nox_stages.results.record import Attempt, FailureDetail
from nox_stages.terminal import announce
from nox_stages.terminal.failures import shortened
from nox_stages_agent.protocol.outcomes import BAD

CONFTEST = """
import json
from nox_stages_agent.plugin.outcomes import TestReports
tests = {}
def pytest_runtest_logreport(report):
    tests.setdefault(report.nodeid, TestReports()).add(report)
def pytest_sessionfinish():
    with open("results.json", "w") as file:
        json.dump({test: reports.result()._asdict() for test, reports in tests.items()}, file)
"""
LIBRARY = """
import traceback
def throw(error):
    raise error
def assert_close(a, b):
    raise AssertionError(f"\\nNot equal to tolerance rtol=1e-07\\n\\n x: {a}\\n y: {b}")
def spawn(function):
    try:
        function()
    except Exception:
        text = traceback.format_exc()
    raise RuntimeError(f"\\n\\n-- Process 0 terminated with the following error:\\n{text}")
"""
# The tests of one cause have the same word after `test_`.
TESTS = """
import pytest, library, subprocess
each = pytest.mark.parametrize

def reshape(shape):
    print("other.py:1: ValueError")
    raise ValueError(f"cannot view {object()} as {shape} in /tmp/{shape[0]}")
@each("n", range(1, 5))
def test_shape(n): reshape((3,) * n)
def test_shape_elsewhere(): reshape((float("nan"), -1e-5))

@each("name", ["gelu", "swish"])
def test_parameter(name): raise LookupError(f"unknown {name}")
@each("kind", [["Half"], ["Double"]])
def test_word(kind): raise TypeError(f"expected scalar type Float but found {kind[0]}")

@each("value", [1, "text", [None], {"a": b"b"}, False])
def test_assertion(value): assert value == 2
def test_twin(): assert 1 == 2
@each("value", [1, 2])
def test_close(value): library.assert_close(value, 0)
def test_far(): library.assert_close(1, 0)

def test_matmul(): library.throw(RuntimeError("mat1 and mat2 shapes cannot be multiplied (2x3 and 4x5)"))
def test_dtype(): library.throw(RuntimeError("mat1 and mat2 must have the same dtype, but got Half and Float"))
def test_memory(): library.throw(RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB"))
def test_memory_again(): raise OSError("CUDA error: out of memory")
def test_apex(): import apex_x
def test_apex_again(): import apex_x
def test_triton(): import triton_x

def divide(): 1 / 0
def test_child(): library.spawn(divide)
def test_child_again(): library.spawn(divide)
def test_sibling(): library.spawn(lambda: [][0])

@pytest.fixture
def dirty():
    yield
    raise OSError("in use")
def test_first(dirty): raise KeyError(1)
def test_second(dirty): raise KeyError(1)

def test_train(): subprocess.run(["false", "train.py"], check=True)
def test_export(): subprocess.run(["false", "export.py"], check=True)
@each("size", ["small", "large"])
def test_weights(size, tmp_path): (tmp_path / f"{size}.pt").read_bytes()
def test_config(tmp_path): (tmp_path / "model.yaml").read_bytes()
def test_quote(): assert "out of memory" in ""
"""


def failing(test, message, text="", outcome="failed", **attempt):
    attempts = (Attempt(launch=1, outcome=outcome, duration=0, message=message, text=text, **attempt),)
    return records.TestResult(id=test, outcome=outcome, duration=0, message=message, attempts=attempts)


def run_of(tests):
    return replace(record(status="failed"), tests=tuple(tests))


def grouped(*tests):
    return sorted([case.test.id for case in cause.cases] for cause in causes.group([run_of(tests)], BAD))


def stack(*frames):
    lines = (f'  File "{path}", line {line}, in f\n    f()' for path, line in frames)
    return "\n".join(["Stack (most recent call last):", *lines, " and in 1 other thread:", '  File "t.py", line 99'])


@pytest.mark.parametrize("style", ["auto", "short", "native"])
def test_real_failures_are_grouped_in_any_style(tmp_path, monkeypatch, style):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "site-packages").mkdir()
    for name, text in {"conftest.py": CONFTEST, "site-packages/library.py": LIBRARY, "test_it.py": TESTS}.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    command = [sys.executable, "-m", "pytest", f"--tb={style}", "-o", "pythonpath=site-packages"]
    subprocess.run(command, capture_output=True, timeout=120, check=False)
    results = json.loads((tmp_path / "results.json").read_text())
    tests = [failing(test, own["message"], f"{own['text']}\n{own['captured']}") for test, own in results.items()]

    by_name = {}
    for test in results:
        by_name.setdefault(test.partition("[")[0].split("_")[2], []).append(test)
    assert grouped(*tests) == sorted(by_name.values())
    headlines = {cause.headline for cause in causes.group([run_of(tests)], BAD)}
    assert {
        "AssertionError: Not equal to tolerance rtol=1e-07 (at test_it.py:21)",
        "RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB (at library.py:4 and 1 more)",
        "ZeroDivisionError: division by zero (at test_it.py:32)",
    } < headlines


def test_hangs_and_crashes_are_told_apart_by_the_projects_own_frame():
    wait = ("/usr/lib/python3.11/threading.py", 327)
    late, segv = "still running after the test's limit of 8 s", "the process was killed by SIGSEGV"
    assert grouped(
        failing("a", late, stack(("t.py", 1), ("data.py", 5), wait), "timeout"),
        failing("b", late.replace("8", "60"), stack(("t.py", 2), ("data.py", 5), wait), "timeout"),
        failing("c", late, stack(("t.py", 3), wait), "timeout"),
        failing("d", segv, stack(("data.py", 5)), "crashed"),
        failing("e", segv, stack(("t.py", 4), ("data.py", 5)), "crashed"),
        failing("f", segv.replace("SEGV", "ABRT"), stack(("data.py", 5)), "crashed"),
    ) == [["a", "b"], ["c"], ["d", "e"], ["f"]]


def test_failures_with_no_place_are_not_taken_for_one():
    message = "the command exited with status 1"
    assert grouped(failing("ruff", message), failing("mypy", message)) == [["mypy"], ["ruff"]]


def test_a_cause_is_the_same_on_any_rank_and_in_any_environment():
    def on_rank(rank, python):
        text = f"E   ValueError: x\n\n/envs/lib/python{python}/site-packages/torch/nn.py:3: ValueError"
        details = (
            FailureDetail(f"{text}\n{stack(('teardown.py', rank))}", (rank,)),
            FailureDetail(stack(("t.py", rank)), (2,)),
        )
        return run_of([failing("t", f"rank {rank}: ValueError: x", rank=rank, details=details)])

    [cause] = causes.group([on_rank(1, "3.11"), on_rank(0, "3.13")], BAD)
    assert (cause.headline, cause.tests, len(cause.cases)) == ("rank 1: ValueError: x (at torch/nn.py:3)", "t", 2)


def test_neither_many_failures_nor_many_causes_push_a_rare_one_off_the_terminal(tmp_path, capfd):
    tests = [failing(f"t.py::test_many[{n}]", f"ValueError: at {n}", file="t.py", line=1) for n in range(300)]
    tests += [failing(f"t.py::test_{n}", "assert 0", file="t.py", line=n) for n in range(2, 100)]
    announce.end(run_of([*tests, failing("t.py::test_big", "RuntimeError: CUDA out of memory")]), tmp_path)
    lines = capfd.readouterr().err.splitlines()
    assert lines[:4] == [
        "stages > 300 failed: ValueError: at 0 (at t.py:1)",
        "stages >     in t.py::test_many (300 cases)",
        "stages > failed: t.py::test_2 - assert 0",
        "stages > failed: t.py::test_big - RuntimeError: CUDA out of memory",
    ]
    assert lines[-2].startswith("stages > and 70 more causes, of 70 tests")


def test_much_output_does_not_displace_the_line_that_raised():
    text = (
        "    source\n" * 2000 + "E   KeyError: 1\n\nm.py:7: KeyError\n--- Captured stdout call ---\n" + "x\n" * 20_000
    )
    kept = shortened(text, 20_000)
    assert len(kept) < 20_200
    assert tracebacks.origin("KeyError: 1", kept).place == "m.py:7"
