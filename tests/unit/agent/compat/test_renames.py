"""A release in which a private name is gone is refused by its version."""

import _thread
import atexit
import re
import shutil
import subprocess
import sys
import weakref
from pathlib import Path
from types import SimpleNamespace

import coverage
import pytest

import machine
from nox_stages_agent.compat import Unsupported, pytest_internals, stdlib, torch_internals
from projects import PASSING, REPOSITORY

MEASURE = """
from unittest import mock
from nox_stages_agent.compat import Unsupported, coverage_internals
try:
    measurement = coverage_internals.Measurement(None, mock.MagicMock(), print)
    measurement.coverage.set_option("run:core", {core!r})
    measurement.start()
    measurement.flush(), measurement.save(with_unexecuted_files=True), measurement.stop()
    print(coverage_internals.glob_matches("*/a.py", "/src/a.py"))
except Unsupported as error:
    print(error)
"""
COVERAGE_NAMES = """
    _warn _init_data _data _init_for_start _post_save_work _collector _inorout file_and_path_for_module data_lock
    _activity tracers should_trace check_include_omit_etc flush_data _collectors _start_tracer pause resume
    should_trace_cache should_start_context SysMonitor Collector GlobMatcher prep_patterns
""".split()


def rename(package, name):
    """In all of a package's source, as its maintainers would."""
    count = 0
    for path in package.rglob("*.py"):
        text, found = re.subn(rf"\b{name}\b", f"{name}_renamed", path.read_text(encoding="utf-8"))
        if found:
            path.unlink()  # it may be a link into uv's cache
            path.write_text(text, encoding="utf-8")
        count += found
    assert count, f"{package.name} has no {name}"


def measure_with(tmp_path, name, python=sys.executable, core="pytrace"):
    copy = shutil.copytree(Path(coverage.__file__).parent, tmp_path / "coverage")
    if name:
        rename(copy, name)
    env = {"PYTHONPATH": str(REPOSITORY / "tasks"), "NOX_STAGES_JOB": ""}
    command = [python, "-c", MEASURE.format(core=core)]
    return subprocess.check_output(command, cwd=tmp_path, env=env, text=True, timeout=120).splitlines()[-1]


def test_coverage_as_it_is(tmp_path):
    assert measure_with(tmp_path, None) == "True"


@pytest.mark.parametrize("name", COVERAGE_NAMES)
def test_coverage(tmp_path, name):
    said = measure_with(tmp_path, name)
    assert f"does not support coverage.py {coverage.__version__}, which has no" in said and name in said


def test_coverage_with_sys_monitoring(tmp_path):
    assert "which has no `myid`" in measure_with(tmp_path, "myid", machine.python("3.15"), "sysmon")


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (lambda request: request.session, "_setupstate"),
        (lambda request: request.session._setupstate, "stack"),
        (lambda request: type(request.session._setupstate), "teardown_exact"),
        (lambda request: request.config.pluginmanager.get_plugin("capturemanager"), "_global_capturing"),
        (lambda request: request.node, "_request"),
        (lambda request: request, "_arg2fixturedefs"),
        (lambda request: request, "_fixture_defs"),
        (lambda request: sys.modules["_pytest.fixtures"].FixtureDef, "finish"),
        (lambda request: sys.modules["_pytest.mark.expression"], "Expression"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_pytest(request, owner, name):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(request.session, "items", [request.node])
        pytest_internals.check(request.session)
        patch.delattr(owner(request), name)
        with pytest.raises(Unsupported, match=rf"pytest {re.escape(pytest.__version__)}, which has no `.*{name}"):
            pytest_internals.check(request.session)


def test_torch(monkeypatch):
    c10d = SimpleNamespace(GroupMember=object, ProcessGroup=object)
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(__version__="9.0"))
    monkeypatch.setitem(sys.modules, "torch.distributed.distributed_c10d", c10d)
    with pytest.raises(Unsupported, match=r"torch 9\.0, which has no `ProcessGroup\._get_sequence_number_for_group`"):
        torch_internals.check()


@pytest.mark.parametrize(("owner", "name"), [(_thread, "RLock"), (_thread, "_local"), (stdlib.signal, "getsignal")])
def test_python(owner, name):
    stdlib.check()
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(owner, name)
        with pytest.raises(Unsupported, match=rf"Python 3\.\d+\S*, which has no `{name}`"):
            stdlib.check()


@pytest.mark.parametrize(("owner", "name"), [(atexit, "_run_exitfuncs"), (weakref.finalize, "_registry")])
def test_python_with_preload(owner, name):
    assert stdlib.why_no_preload() is None
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(owner, name)
        reason = stdlib.why_no_preload()
    assert f"which has no `{name}`" in reason


def test_a_stage_fails_with_the_message(fresh):
    tests = PASSING + "import pytest\n@pytest.mark.parametrize('number', [1])\ndef test_two(number):\n    pass\n"
    fresh.make({"tests/test_it.py": tests}).nox("-s", "install")
    [installed] = fresh.root.glob(".nox/stages/envs/*/lib/*/site-packages")
    rename(installed / "_pytest", "_arg2scope")
    assert re.search(r"does not support pytest \d\S+, which has no `_arg2scope`", fresh.nox("-s", "unit", ok=False))
    rename(installed / "coverage", "_activity")
    output = fresh.nox("-s", "unit", ok=False)
    assert re.search(r"does not support coverage.py \d\S+, which has no `_collector._activity`", output)
    assert "Traceback" not in output
