"""Which Python and which uv build an environment, and how often a failing build is tried."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

import machine
import wheels
from projects import NOXFILE, PASSING

pytestmark = pytest.mark.slow


def test_a_project_that_excludes_noxs_python_gets_one_that_fits(fresh):
    ours = "{}.{}".format(*sys.version_info)
    other = "3.13" if ours == "3.14" else "3.14"
    machine.python(other)
    fresh.make({"tests/test_it.py": PASSING, ".python-version": f"{other}\n"})
    pyproject = fresh.read("pyproject.toml").replace("[project]", f'[project]\nrequires-python = "!={ours}.*"')
    fresh.write({"pyproject.toml": pyproject})
    assert f"the project requires !={ours}.*, and Nox runs on {ours}" in fresh.nox("-s", "unit")
    run = fresh.run("unit")
    assert run["id"] == f"unit_py{other}" and run["inputs"]["python_version"].startswith(other)
    assert "nothing has changed" in fresh.nox("-s", "install")


def test_the_two_builds_of_a_python_are_different_runs(fresh):
    free_threaded = Path(machine.program("python3.14t")).resolve()
    machine.python("3.14")
    test = """
        import os, sys, threading, calc

        def test_it():
            assert sys._is_gil_enabled() == (os.environ["BUILD"] == "3.14")
            thread = threading.Thread(target=calc.one if sys._is_gil_enabled() else calc.two)
            thread.start()
            thread.join()
    """
    settings = """
        [tool.nox-stages.stages.unit]
        python = ["3.14", "3.14t"]
        env.BUILD = "3.14"
        matrix.include = [{ python = "3.14t", env.BUILD = "3.14t" }]
    """
    fresh.make({"tests/test_it.py": test}, settings)
    # Its folder has a `python3.14` too, which must not be taken for the build with the GIL.
    fresh.nox("-s", "unit", "coverage-report", PATH=f"{free_threaded.parent}{os.pathsep}{fresh.env['PATH']}")
    assert [folder.name for folder in fresh.folders("unit")] == ["unit_py3.14", "unit_py3.14t"]
    assert fresh.covered() == {"one", "two"}


def test_the_uv_that_the_project_requires_installs_it(fresh):
    python = machine.python("3.14")
    settings = '[tool.nox-stages]\npython = "3.14"\n[tool.uv]\nrequired-version = "==0.12.21"'
    fresh.make({"tests/test_it.py": PASSING}, settings)
    assert "fetching uv==0.12.21" in fresh.nox(
        "-s", "unit", PATH=f"{Path(python).parent}{os.pathsep}{fresh.env['PATH']}"
    )
    assert "uv = 0.12.21" in fresh.read(".nox/stages/envs/py3.14_default/pyvenv.cfg")


def test_the_torch_backend_overrules_the_projects_own_index_and_locked_build(fresh):
    index = wheels.index(fresh.root / "index", torch=["2.9.0+cu128"])
    pyproject = f"""
        [project]
        name = "app"
        version = "1"
        dependencies = ["torch"]
        [tool.uv]
        package = false
        sources.torch.index = "cuda"
        index = [{{ name = "cuda", url = "{index.as_uri()}", explicit = true }}]
        [tool.nox-stages.install]
        torch-backend = "cpu"
        env.RUST_LOG = "uv=trace"
    """
    fresh.write({"pyproject.toml": pyproject, "noxfile.py": NOXFILE, "tests/test_it.py": ""})
    fresh.env |= {"UV_OFFLINE": "1", "UV_NO_CACHE": "1"}
    fresh.env.pop("UV_FIND_LINKS", None)
    subprocess.run(
        [find_uv_bin(), "lock", f"--python={sys.executable}"], cwd=fresh.root, env=fresh.env, check=True, timeout=120
    )
    assert "/whl/cpu/torch" in fresh.nox("-s", "install", ok=False)
    assert fresh.read(".nox/stages/envs/py_default/pins.txt") == "torch==2.9.0\n"


@pytest.mark.parametrize("flags", [(), ("-j", "2")])
def test_a_failed_build_is_tried_once_in_each_call(fresh, flags):
    backend = """
        def __getattr__(name):
            print(file=open("builds", "a"), flush=True)
            raise SystemExit("no mpi.h")
    """
    pyproject = '[build-system]\nrequires = []\nbuild-backend = "broken"\nbackend-path = ["."]\n'
    tests = {"tests/test_a.py": PASSING, "tests/e2e/test_b.py": PASSING}
    fresh.write({"noxfile.py": NOXFILE, "pyproject.toml": pyproject, "broken.py": backend, **tests})
    for call in (1, 2):
        output = fresh.nox(*flags, "-s", "unit", "e2e", ok=False)
        assert fresh.read("builds") == "\n" * call
        assert "is not tried again: installing the project failed" in output
    assert fresh.run("unit")["status"] == fresh.run("e2e")["status"] == "failed"
