"""tox's conditional lines mean here what they mean to tox."""

import sys

import pytest

from nox_stages.commands.configuration import load_project
from nox_stages.plan.install import plan_install
from nox_stages.project import tox
from nox_stages.project.interpreter import Interpreter
from nox_stages.settings.matrix import Variant
from nox_stages.util.errors import StageError

LINUX = {"system": "linux", "machine": "aarch64"}
PYTHONS = {
    "3.10": Interpreter(implementation="cpython", minor=10, **LINUX),
    "3.11": Interpreter(implementation="cpython", minor=11, **LINUX),
    "3.13": Interpreter(implementation="cpython", minor=13, **LINUX),
    "3.13t": Interpreter(implementation="cpython", minor=13, free_threaded=True, **LINUX),
    "pypy": Interpreter(implementation="pypy", minor=11, **LINUX),
}


@pytest.mark.parametrize(
    ("condition", "holds_on"),
    [
        ("3.11", "3.11 pypy"),
        ("py311", "3.11"),
        ("py3.11", "3.11"),
        ("py31, 3.1", ""),
        ("cpython", "3.10 3.11 3.13 3.13t"),
        ("cpython-3.11", "3.11"),
        ("pypy3", "pypy"),
        ("py313t", "3.13t"),
        ("!py311-!pypy", "3.10 3.13 3.13t"),
        ("py{310, 313}", "3.10 3.13"),
        ("py3{9-11}", "3.10 3.11"),
        ("3.{13-12}{,t}", "3.13 3.13t"),
        ("py{311-}", "3.11 3.13"),
        ("py3{-11}", "3.10 3.11"),
        ("{py,pypy}3{11,12}-{linux,darwin},py310-win32", "3.11 pypy"),
        ("py310-arm64", "3.10"),
        ("py311-docs", ""),
    ],
)
def test_tox_conditions(condition, holds_on):
    assert [name for name, one in PYTHONS.items() if tox.applies(condition, tox.factors_of(one))] == holds_on.split()


@pytest.mark.parametrize(
    ("python", "inherits", "packages", "awaits_python"),
    [
        (None, False, ("pytest", "own"), False),
        ("3.42.1", False, ("pytest", "other", "future"), False),
        ("/opt/py/bin/python", False, ("pytest",), True),
        (None, True, ("pytest",), True),
    ],
)
def test_tox_is_read_for_the_stages_python(fresh, python, inherits, packages, awaits_python):
    own = f"3.{sys.version_info.minor}"
    fresh.write({"tox.ini": f"[testenv]\ndeps =\n pytest\n {own}: own\n !{own}: other\n py342: future\n"})
    fresh.write({"pyproject.toml": f"[tool.nox-stages]\ninstall.inherit-packages = {str(inherits).lower()}"})
    needs = plan_install(load_project(fresh.root), Variant("unit", python, "default"), existing=False)
    assert (needs.tests.packages, needs.tests.awaits_python) == (packages, awaits_python)


def needs_of(folder, python="3.12"):
    return plan_install(load_project(folder.root), Variant("unit", python, "default"), existing=False).tests


def test_a_pythons_own_section_and_variables_are_read_and_the_rest_is_refused(fresh, monkeypatch):
    monkeypatch.setenv("STAGES_NUMPY", "numpy<2")
    ini = "[testenv]\ndeps =\n {env:STAGES_NUMPY:numpy}\n {env:STAGES_UNSET:scipy}\n[testenv:docs]\ndeps = sphinx\n"
    fresh.write({"pyproject.toml": "", "tox.ini": ini + "[testenv:py3{12,13}]\ndeps =\n {[testenv]deps}\n jax\n"})
    assert needs_of(fresh).packages == ("numpy<2", "scipy", "jax")
    assert needs_of(fresh, "3.11").packages == ("numpy<2", "scipy")
    with pytest.raises(StageError, match=r"tox\.ini has `\{work_dir\}/a`, which only tox can work out"):
        needs_of(fresh.write({"tox.ini": "[testenv]\ndeps = {work_dir}/a"}))


def test_a_hatch_environment_has_its_features_and_what_it_inherits(fresh):
    hatch = '[envs.default]\ndependencies = ["a @ {root:uri}/a"]\n'
    hatch += '[envs.test]\nfeatures = ["gpu"]\nextra-dependencies = ["b"]'
    needs = needs_of(fresh.write({"pyproject.toml": "", "hatch.toml": hatch}))
    assert (needs.packages, needs.extras) == (("a @ ./a", "b"), ("gpu",))
