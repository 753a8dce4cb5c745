"""What conda and pixi are asked, and what they refuse. Nothing is installed."""

import os

import pytest

from calls import call
from nox_stages.environments import backend_for, hints
from nox_stages.environments.prefix.activation import Change, for_stage
from nox_stages.places.host import Host
from nox_stages.plan.invocation import Policy
from nox_stages.project import conda_file
from nox_stages.runner.planning import plan_here
from nox_stages.util import console
from nox_stages.util.errors import StageError

CONDA, PIXI = 'install.conda = "env/ci.yml"\n', 'install.pixi = "test"\n'
PROJECT = "[project]\nname = 'calc'\nrequires-python = '>=3.11'\noptional-dependencies.io = []\n[tool.nox-stages]\n"
MANIFEST = "[feature.old.dependencies]\npython = '3.11.*'\n[environments]\ntest = ['old']\n"


def planned(here, settings, environment="dependencies: [numpy]", **more):
    here.write({"pyproject.toml": PROJECT + settings, "env/ci.yml": environment, "pixi.toml": MANIFEST, **more})
    invocation = call(here)
    plan = plan_here(invocation, invocation.project.settings.variants("unit")[0])
    return backend_for(plan.install.settings), Host(invocation.project), plan


def asked(here, settings, environment):
    """The arguments after the prefix."""
    backend, place, plan = planned(here, CONDA + settings, environment)
    return backend.install_commands(place, plan)[0][5:], plan.run_id.python


@pytest.mark.parametrize(
    ("settings", "packages", "args", "tag"),
    [
        ("", "python=3.10, numpy", ["python=3.10", "numpy"], "3.10"),
        ("", "conda-forge::python ==3.12.4", ["conda-forge::python ==3.12.4"], "3.12"),
        ("", "python>=3.12", ["python>=3.12"], "3"),
        ("", "python, python-dateutil", ["python>=3.11", "python-dateutil"], "3"),
        ("", "python=3.14, python-freethreading", ["python=3.14", "python-freethreading"], "3.14t"),
        ("python = '3.13'", "python=3.12, numpy", ["python=3.13", "numpy"], "3.13"),
        ("python = '3.12'", "python=3.12.4", ["python=3.12.4"], "3.12"),
        ("python = '3.14t'", "python=3.14, python-gil", ["python=3.14.*=*_cp314t"], "3.14t"),
    ],
)
def test_the_python_of_a_conda_environment(here, settings, packages, args, tag):
    assert asked(here, settings, f"dependencies: [{packages}]") == (args, tag)


def test_channels(here):
    args, _ = asked(here, "", "\ufeffchannels:\r\n- ./built\r\n- conda-forge\r\n- nodefaults\r\ndependencies:\r\n")
    assert args[:-1] == ["--override-channels", "--channel", str(here.root / "env/built"), "--channel", "conda-forge"]


def test_the_pip_section_is_read_from_the_files_own_folder(here):
    pip = "['-e ..[io]', '-r more.txt', '--no-deps -e ../libs/a[x]', 'b @ git+https://h/b.git', 'c>=1', --no-deps]"
    backend, place, plan = planned(here, CONDA, f"dependencies:\n- pip: {pip}")
    tests = backend.complete(place, plan, Policy(), {}).install.tests
    assert tests.extras == ("io",)
    lines = ["-r ../../../env/more.txt", "-e ./libs/a[x]", "b @ git+https://h/b.git", "c>=1"]
    assert here.read(tests.requirements[-1]).splitlines() == lines


def test_a_variable_in_a_channel_or_the_pip_section_comes_from_the_shell_and_is_never_printed(here, monkeypatch):
    text = "channels: ['https://h/t/${OUR_TOKEN}/main']\ndependencies:\n- pip: ['-i https://${LOGIN}@h']"
    with pytest.raises(StageError, match="a channel needs the variable OUR_TOKEN, which is not set"):
        asked(here, "", text)
    monkeypatch.setenv("OUR_TOKEN", "tk-0815-4711")
    monkeypatch.setenv("LOGIN", "someone")
    assert asked(here, "", text)[0][:2] == ["--channel", "https://h/t/tk-0815-4711/main"]
    assert "0815" not in console.redacted("tk-0815-4711")
    backend, place, plan = planned(here, CONDA, text)
    assert backend.installer_env(place, plan)["LOGIN"] == "someone"


def test_a_pixi_manifest_may_be_in_toml_1_1(here):
    backend, place, plan = planned(here, PIXI, "")
    here.write(
        {"pixi.toml": '[environments]\ntest = {\n  features = ["a"],\n}\n[feature.a]\ndependencies.python = "3.9"'}
    )
    assert backend.pinned_python(place.project, plan.install.settings) == "3.9"


def test_selectors_and_plain_lists(here):
    here.write({"a.yml": "dependencies:\n- sel(unix): a\n- sel(win): b", "b.txt": "# made by conda\nnumpy=2  # why\n"})
    assert conda_file.read(here.root / "a.yml", "darwin").packages == ["a"]
    assert conda_file.read(here.root / "b.txt").packages == ["numpy=2"]


@pytest.mark.parametrize("text", ["@EXPLICIT\nhttps://h/a.conda", "version: 1\npackage:\n- name: a"])
def test_a_lock_file_goes_to_the_tool_as_it_is(here, text):
    assert asked(here, "", text) == (["--file", str(here.root / "env/ci.yml")], "3")
    with pytest.raises(StageError, match=r'"latest" asks for the newest versions, but env/ci\.yml pins'):
        asked(here, "deps = 'latest'", text)


@pytest.mark.parametrize(
    ("settings", "environment", "message"),
    [
        (CONDA, "dependencies:\n\t- a", "env/ci.yml is not valid YAML.*line 2"),
        (CONDA, "name: a", "has no `dependencies`"),
        (CONDA, "dependencies: numpy", "`dependencies` must be a list"),
        (CONDA, "dependencies:\n- numpy: 2", "cannot read the dependency `numpy:`"),
        (CONDA, "dependencies:\n- pip:\n- -e .", "pip's options belong under `pip:`"),
        (CONDA + "deps = 'oldest'", "dependencies:", "the lowest versions, which conda cannot choose"),
        (CONDA + "python = '/bin/python'", "dependencies:", "brings its own Python"),
        (CONDA + "install.inherit-packages = true", "", "inherit-packages: cannot be used with conda"),
        (CONDA + PIXI, "", "Set one of the two to false"),
        ("install.conda = true", "", "must name a file"),
        ("install.conda = 'env/ci.yaml'", "", "Did you mean env/ci.yml"),
        ("install.pixi = 'tests'", "", 'no environment "tests". Did you mean "test"'),
    ],
)
def test_what_is_refused(here, settings, environment, message):
    with pytest.raises(StageError, match=message):
        backend, place, plan = planned(here, settings, environment)
        backend.check(place, plan)


def test_doctor_names_the_missing_tool(here, monkeypatch):
    monkeypatch.setattr(os, "environ", {"PATH": str(here.root)})
    backend, place, plan = planned(here, CONDA)
    with pytest.raises(StageError, match="needs micromamba, mamba or conda on PATH"):
        backend.check(place, plan)


def test_pixi_installs_the_locked_environment_without_the_project(here):
    manifest = MANIFEST + "[pypi-dependencies]\nCalc = { path = '.' }\nother = { path = 'libs/other' }"
    backend, place, plan = planned(here, PIXI, **{"pixi.toml": manifest, "pixi.lock": ""})
    assert backend.install_commands(place, plan)[0][3:] == ["--environment=test", "--locked", "--skip=Calc"]
    assert [one.path for one in backend.local_dependencies(place.project, plan.install)] == [here.root / "libs/other"]
    assert plan.run_id.python == "3.11"


def test_activation_extends_a_setting_and_replaces_only_the_shells(here, monkeypatch):
    monkeypatch.setenv("CC", "cc")
    _, _, plan = planned(here, CONDA + "env = { KEPT = 'a', LIST = 'a' }")
    changes = {"KEPT": ("a", "data"), "LIST": ("a", "b:a"), "CC": ("cc", "conda-cc"), "RANK": (None, "3")}
    assert for_stage(plan, {name: Change(*pair) for name, pair in changes.items()}) == {"LIST": "b:a", "CC": "conda-cc"}


@pytest.mark.parametrize(("settings", "count"), [("", 2), (CONDA, 0), (PIXI, 0), ("install.mode = 'existing'", 0)])
def test_hints_are_for_a_project_that_has_not_chosen(here, settings, count):
    _, place, _ = planned(here, settings, **{"environment.yml": ""})
    found = hints(place.project)
    assert len(found) == count and all("set `install." in hint for hint in found)
