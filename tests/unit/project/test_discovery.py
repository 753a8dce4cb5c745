"""Where test dependencies are found, and which stages share an environment."""

import pytest

from nox_stages.commands.configuration import load_project
from nox_stages.environments.uv.local import lock_file
from nox_stages.plan.install import plan_install
from nox_stages.project import declared
from nox_stages.settings.matrix import Variant
from nox_stages.util.errors import StageError

PROJECT = '[project]\nname = "calc"\nversion = "1"\n'
GROUP = '[dependency-groups]\nTests = ["pytest"]\n'
EXTRA = '[project.optional-dependencies]\ntest = ["pytest"]\n'
TOX = "[testenv]\ndeps = pytest\n"
SETUP = "from setuptools import setup\nsetup({})\n"


def plan(folder, files, stage="unit", deps="default"):
    project = load_project(folder.write(files).root)
    return plan_install(project, Variant(stage, None, deps), existing=False)


@pytest.mark.parametrize(
    ("files", "origin"),
    [
        ({"pyproject.toml": PROJECT + EXTRA + GROUP, "tox.toml": "not toml"}, "the group Tests"),
        ({"pyproject.toml": PROJECT + EXTRA, "requirements/tests.txt": ""}, "the extra test"),
        ({"pyproject.toml": PROJECT, "requirements/tests.txt": "", "tox.ini": TOX}, "requirements/tests.txt"),
        (
            {"setup.py": "", "requirements-dev.txt": "-r a.txt", "a.txt": "pytest", "tox.ini": TOX},
            "requirements-dev.txt",
        ),
        ({"setup.py": "", "requirements-dev.txt": "tox  # runs pytest", "tox.ini": TOX}, "tox.ini"),
        ({"setup.py": "", "requirements-dev.txt": "ruff"}, "requirements-dev.txt"),
        ({"setup.py": "", "setup.cfg": TOX}, "setup.cfg"),
        ({"setup.py": "", "setup.cfg": "[options.extras_require]\ntesting = pytest"}, "the extra testing"),
        ({"setup.py": SETUP.format("extras_require={'tests': ['pytest']}")}, "the extra tests"),
        ({"setup.py": "more = {}\nmore['test'] = []\n" + SETUP.format("extras_require=more")}, "the extra test"),
        ({"setup.py": "run = {'test': 0}\n" + SETUP.format("extras_require={'a': []}"), "tox.ini": TOX}, "tox.ini"),
        ({"setup.py": "", "requirements.txt": "numpy"}, "requirements.txt"),
        ({"pyproject.toml": PROJECT, "requirements.txt": "pytest"}, "requirements.txt"),
        (
            {"pyproject.toml": PROJECT, "requirements.txt": "sphinx"},
            "no test group, extra, requirements file or tox.ini",
        ),
        ({"requirements.txt": "numpy", "tox.ini": TOX}, "requirements.txt and tox.ini"),
        ({"pyproject.toml": '[tool.poetry.group.test.dependencies]\npytest = "^8"'}, "Poetry's group test"),
        ({"pyproject.toml": '[tool.hatch.envs.test]\ndependencies = ["pytest"]'}, "Hatch's environment test"),
        ({"pyproject.toml": PROJECT + GROUP + "[tool.nox-stages]\ninstall.extras = []"}, "the settings (none)"),
        ({"pyproject.toml": "tool.nox-stages.install.groups = []", "requirements.txt": "a"}, "the settings (none)"),
    ],
)
def test_the_first_list_that_is_there_is_taken(fresh, files, origin):
    assert plan(fresh, files).tests.origin == origin


def test_a_group_that_is_not_there_is_refused_with_the_nearest(fresh):
    with pytest.raises(StageError, match=r'has no "tets"\. Did you mean "Tests"'):
        plan(fresh, {"pyproject.toml": GROUP + '[tool.nox-stages]\ninstall.groups = ["tets"]'})


def test_tox_is_read_as_for_a_plain_run(fresh):
    tox = """
        [base]
        deps = mock
        [testenv]
        extras = gpu, cli
        deps =
            {[base]deps}
            -r{toxinidir}/requirements/a.txt
            --constraint pins.txt
            -e .[more]
            pytest>=7  # a comment
            py27: six
            !py27: attrs
            {env:CHOICE:numpy}
            --pre
    """
    needs = plan(fresh, {"setup.py": "", "tox.ini": tox}).tests
    assert (needs.packages, needs.extras) == (("mock", "pytest>=7", "attrs", "numpy"), ("gpu", "cli", "more"))
    assert (needs.requirements, needs.constraints) == (("requirements/a.txt",), ("pins.txt",))


def test_a_poetry_project_that_is_no_package_still_gets_its_dependencies(fresh):
    planned = plan(fresh, {"pyproject.toml": '[tool.poetry]\npackage-mode = false\ndependencies.numpy = "2"'})
    assert (planned.installs_project, planned.tests.packages) == (False, ("numpy (==2)",))


@pytest.mark.parametrize(
    ("files", "is_package"),
    [
        ({}, False),
        ({"setup.py": ""}, True),
        ({"pyproject.toml": PROJECT}, True),
        ({"pyproject.toml": PROJECT, "uv.lock": ""}, False),
        ({"pyproject.toml": PROJECT, "uv.lock": "", "src/calc.py": ""}, True),
        ({"pyproject.toml": PROJECT + "[build-system]\n[tool.uv]\npackage = false"}, False),
    ],
)
def test_what_is_a_package(fresh, files, is_package):
    assert plan(fresh, files).installs_project == is_package


def test_lists_that_refer_to_each_other_in_a_circle(fresh):
    lists = """
        optional-dependencies = { a = ["one", "calc[b]"], b = ["two", "Calc[a]"] }
        [dependency-groups]
        a = ["one", { include-group = "b" }]
        b = ["two", { include-group = "A" }]
    """
    fresh.write({"pyproject.toml": PROJECT + lists, "a.txt": "-r b.txt", "b.txt": "-r ./a.txt\n-r gone.txt"})
    project = load_project(fresh.root)
    assert declared.in_groups(project, ["a"]) == declared.in_extras(project, ["a"]) == ["one", "two"]
    assert [path.name for path in declared.with_included(fresh.root, ["a.txt"])] == ["a.txt", "b.txt"]


def test_stages_share_unless_they_install_something_else(fresh):
    settings = """
        [tool.nox-stages.stages]
        e2e = { tests = ["."], workers = 2, install = { verify = "import calc", timeout = 5 } }
        packed = { tests = ["."], install.mode = "wheel" }
        packed-too = { tests = ["."], install.mode = "wheel" }
    """
    plans = [plan(fresh, {"pyproject.toml": settings}, stage) for stage in ("unit", "e2e", "packed", "packed-too")]
    assert [one.name for one in plans] == ["py_default", "py_default", "py_default_packed", "py_default_packed"]
    assert ["pytest-xdist" in one.tools for one in plans] == [True, True, False, False]


def lock_of(fresh, files, **more):
    needs = plan(fresh, files, **more)
    return lock_file(load_project(fresh.root), needs)


def test_only_the_default_set_follows_the_lock(fresh):
    files = {"pyproject.toml": PROJECT, "uv.lock": ""}
    locks = [lock_of(fresh, files, deps=deps) for deps in ("default", "latest", "oldest", "nightly")]
    assert locks == ["uv.lock", None, None, None]


@pytest.mark.parametrize(("members", "lock"), [("proj*", "../uv.lock"), ("other", None)])
def test_a_workspaces_lock_is_for_its_members(fresh, members, lock):
    workspace = {"../pyproject.toml": f'tool.uv.workspace.members = [".", "{members}"]', "../uv.lock": ""}
    assert lock_of(fresh, {"pyproject.toml": PROJECT, **workspace}) == lock
