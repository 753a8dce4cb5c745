"""Environments from real micromamba and pixi."""

import json
import os
import subprocess

import pytest

import machine
import wheels
from projects import PASSING, PYPROJECT

pytestmark = pytest.mark.slow

ENVIRONMENT = """
name: calc
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - idna=3.7
  - mpich
  - mpi4py
  - pip:
      - -e .
      - -f wheels
      - on_top
variables:
  FROM_FILE: 3.10
  BOTH: file
"""
IN_CONDA = """
    import os, shutil, sys
    import calc, idna, on_top

    def test_it():
        assert calc.one() and sys.version_info[:2] == (3, 12)
        assert sys.prefix == os.environ["CONDA_PREFIX"]
        assert shutil.which("mpirun").startswith(sys.prefix)
        assert idna.__version__ == "3.7"
        assert (os.environ["FROM_FILE"], os.environ["BOTH"]) == ("3.10", "settings")
        assert "/etc/xml/catalog" in os.environ["XML_CATALOG_FILES"]  # from libxml2's activation script
"""
RANKS = """
    import calc
    from mpi4py import MPI

    def test_ranks():
        assert MPI.COMM_WORLD.allreduce([calc.two, calc.three][MPI.COMM_WORLD.rank]()) == 5
"""


def test_conda_with_its_own_mpi(fresh):
    machine.program("micromamba")
    settings = """
        [tool.nox-stages]
        install.conda = "environment.yml"
        install.verify = "import os; os.environ['FROM_FILE']"
        env.BOTH = "settings"
        stages.distributed.launcher = "mpirun"
    """
    tests = {"tests/test_it.py": IN_CONDA, "tests/distributed/test_ranks.py": RANKS}
    fresh.make({"environment.yml": ENVIRONMENT, **tests}, settings, deps=["idna>=3.10", "mpich"])
    wheels.wheel(fresh.root / "wheels", "on_top", "1", requires=["idna>=3.10"])
    output = fresh.nox(CONDA_PREFIX="/opt/another")
    assert "idna 3.7 came with the environment and stays, though the project asks for >=3.10" in output
    assert output.count("creating the environment from environment.yml") == 1
    assert fresh.covered() == {"one", "two", "three"}
    assert fresh.run("unit")["id"] == "unit_py3.12"
    assert "1 passed" in fresh.run_pasted("unit")

    fresh.write({"environment.yml": f"# a comment\n{ENVIRONMENT}"})
    assert "nothing has changed" in fresh.nox("-s", "install")
    fresh.write({"environment.yml": ENVIRONMENT.replace("3.10", "other")})
    assert "unchecked" in fresh.nox("-R", "-s", "unit")

    # What conda records of a package that someone installed, then a wheel that brings a file of conda's mpich.
    fresh.write({"environment.yml": ENVIRONMENT, ".nox/stages/envs/py_default/conda-meta/added-1-0.json": "{}"})
    assert "conda-meta changed" in fresh.nox("-s", "install", ok=False, PATH=os.defpath, MAMBA_EXE="", CONDA_EXE="")
    wheels.wheel(fresh.root / "wheels", "on_top", "2", files={"on_top-2.data/data/include/mpi.h": "other"})
    assert "include/mpi.h, which belongs to mpich" in fresh.nox("-s", "install", ok=False)


def test_the_solver_says_why_it_failed(fresh):
    machine.program("micromamba")
    environment = "channels: [conda-forge]\ndependencies: [python=3.12, idna=99]"
    fresh.make({"environment.yml": environment}, '[tool.nox-stages]\ninstall.conda = "environment.yml"')
    assert "does not exist" in fresh.nox("-s", "install", ok=False)


def test_conda_in_a_container_that_has_it(fresh):
    options = ["--network=host", f"--volume={os.path.realpath(machine.program('micromamba'))}:/usr/bin/micromamba:ro"]
    if certificates := os.environ.get("SSL_CERT_FILE"):
        options += [f"--volume={certificates}:{certificates}:ro", f"--env=SSL_CERT_FILE={certificates}"]
    settings = f"""
        [tool.nox-stages]
        install.conda = "environment.yml"
        container = {{ image = "{machine.image()}", engine = "podman", options = {json.dumps(options)} }}
    """
    test = "import os, sys, calc\ndef test_it():\n    assert calc.one() and sys.prefix == os.environ['CONDA_PREFIX']\n"
    environment = "channels: [conda-forge]\ndependencies: [python=3.12]"
    fresh.make({"environment.yml": environment, "tests/test_it.py": test}, settings)
    assert "in a new container" in fresh.nox("-s", "unit")
    assert fresh.run("unit")["inputs"]["python_version"].startswith("3.12.")


PIXI = """
[workspace]
channels = ["conda-forge"]
platforms = ["linux-64"]
conda-pypi-map = {}  # or pixi would fetch one

[pypi-dependencies]
calc = { path = ".", editable = true }
copied = { path = "libs/copied" }

[activation]
scripts = ["activate.sh"]

[feature.test.dependencies]
python = "3.12.*"
idna = "3.7.*"

[dependencies]
python = "*"

[environments]
test = ["test"]
"""
IN_PIXI = """
    import os, sys
    import calc, copied, idna

    def test_it():
        assert calc.one() and sys.version_info[:2] == (3, 12) and idna.__version__ == "3.7"
        assert sys.prefix == os.environ["CONDA_PREFIX"] and calc.__file__.startswith(sys.prefix)
        assert os.environ["WHERE"] == os.getcwd()
        assert copied.VALUE == "first"
"""


@pytest.fixture
def pixi(fresh):
    if home := os.environ.get("STAGES_TEST_PIXI_HOME"):
        fresh.env["PIXI_HOME"] = home
    return machine.program("pixi")


def test_pixi_leaves_the_workspace_as_it_was(fresh, pixi):
    files = {"pixi.toml": PIXI, "tests/test_it.py": IN_PIXI, "activate.sh": 'export WHERE="$PIXI_PROJECT_ROOT"'}
    copied = PYPROJECT.format(test="[]").replace("calc", "copied")
    files |= {"libs/copied/pyproject.toml": copied, "libs/copied/copied.py": "VALUE = 'first'"}
    fresh.make(files, '[tool.nox-stages.install]\npixi = "test"\nmode = "wheel"')
    fresh.nox()
    assert fresh.covered() == {"one"} and fresh.run("unit")["id"] == "unit_py3.12"
    assert not (fresh.root / "pixi.lock").exists() and not any((fresh.root / ".pixi/envs").iterdir())
    assert "1 passed" in fresh.run_pasted("unit")

    fresh.write({"activate.sh": "export WHERE=elsewhere", "pixi.toml": f"{PIXI}[tasks]\nlint = 'ruff'"})
    assert "nothing has changed" in fresh.nox("-s", "unit", ok=False)
    assert fresh.outcomes("unit") == {"test_it": "failed"}

    fresh.write({**files, "libs/copied/copied.py": "VALUE = 'second'"})
    assert "assert 'second' == 'first'" in fresh.nox("-s", "unit", ok=False)


def test_pixis_lock_is_followed_and_never_updated(fresh, pixi):
    manifest = '[workspace]\nchannels = ["conda-forge"]\nplatforms = ["linux-64"]\n[dependencies]\npython = "3.12.*"\n'
    files = {"pixi.toml": f'{manifest}idna = "3.7.*"', "tests/test_it.py": PASSING}
    fresh.make(files, '[tool.nox-stages]\ninstall.pixi = "default"')
    subprocess.run([pixi, "lock"], cwd=fresh.root, env=fresh.env, check=True, timeout=240)
    lock = fresh.read("pixi.lock")
    fresh.write({"pixi.toml": f'{manifest}idna = "*"'})
    fresh.nox("-s", "unit")
    assert fresh.run("unit")["inputs"]["packages"]["idna"] == "3.7"
    fresh.write({"pixi.toml": f'{manifest}idna = ">=3.10"'})
    assert "run `pixi lock`" in fresh.nox("-s", "unit", ok=False)
    assert fresh.read("pixi.lock") == lock
