"""Which stages bare `nox` runs, where a file is only named like a test."""

import pytest

from nox_stages.commands.configuration import load_project
from nox_stages.plan.selection import claimed_by_others, default_stages, stages_with_tests
from nox_stages.util.errors import StageError

HELPERS = [
    "class Base:\n    pass",
    "import unittest\nclass TestCase(unittest.TestCase):\n    def assert_close(self): ...",
    "from unittest import TestCase\nclass BasicTest(TestCase):\n    def setUp(self): ...",
    "import torch\nclass Model(torch.nn.Module): ...\nif __name__ == '__main__':\n    Model()",
]
MAY_HAVE_TESTS = [
    "def test_a(): ...",
    "class TestA:\n    async  def  test_a(self): ...",
    "def check_a(): ...",
    "from base import *",
    "from base import test_a",
    "from base import SolverTests",
    "import base\nclass Cuda(base.CommonTests): ...",
    "from base import Common\nclass TestCuda(Common): ...",
    "import base\ntest_a = base.make()",
    "import base\nbase.instantiate(globals())",
    "'''\n>>> 1\n1\n'''",
    "def broken(",
]


def stages(folder, name, text):
    pytest_settings = "[pytest]\npython_functions = check\naddopts = --doctest-modules"
    folder.write({"pytest.ini": pytest_settings, "tests/e2e/test_it.py": "", name: text})
    return default_stages(load_project(folder.root))


@pytest.mark.parametrize("text", HELPERS)
def test_a_helper_selects_no_stage(here, text):
    assert stages(here, "suites/basic_test.py", text) == ["e2e"]


@pytest.mark.parametrize("text", MAY_HAVE_TESTS)
def test_a_file_that_may_have_tests_does(here, text):
    assert stages(here, "suites/basic_test.py", text) == ["unit", "e2e"]


def test_an_emptied_test_file_still_selects_its_stage(here):
    assert stages(here, "tests/test_emptied.py", "") == ["unit", "e2e"]


def test_default_says_that_a_stage_has_tests_which_only_a_plugin_can_collect(here):
    here.make({"tests/test_it.py": "", "tests/e2e/case.yaml": ""}, "[tool.nox-stages.stages.e2e]\ndefault = true")
    assert stages_with_tests(load_project(here.root)) == ["unit", "e2e"]


def test_a_marker_takes_only_what_its_stage_collects(here):
    settings = """
        [tool.pytest.ini_options]
        testpaths = ["tests"]
        [tool.nox-stages.stages]
        e2e.marker = "slow"
        unit.tests = ["tests", "extra"]
    """
    project = load_project(here.make({"tests/test_it.py": "", "extra/test_more.py": ""}, settings).root)
    assert claimed_by_others(project, project.settings.rows["unit"][0]) == [(["tests"], "slow")]


def test_odd_pytest_settings_leave_the_stages_listed(here, tmp_path):
    (tmp_path / "outside").mkdir()
    here.write({"pytest.ini": f"[pytest]\ntestpaths = {tmp_path / 'outside'}", "tests/e2e/test_it.py": ""})
    assert default_stages(load_project(here.root)) == ["unit", "e2e"]
    here.write({"pytest.ini": "[pytest]\npython_files = . test_*.py"})
    assert default_stages(load_project(here.root)) == ["e2e"]


def test_a_dependency_set_cannot_use_the_matrix(here):
    here.make({}, "[tool.nox-stages]\nmatrix.r = ['highest']\ndep-sets.x.resolution = '{matrix.r}'")
    with pytest.raises(StageError, match="cannot use a matrix's values"):
        load_project(here.root)


@pytest.mark.parametrize(
    ("command", "left_to_it"),
    [('"python", "train.py"', []), ('"pytest", "tests/e2e"', ["tests/e2e"]), ('"sh", "run.sh"', ["tests/e2e"])],
)
def test_unit_runs_the_folder_of_a_command_that_does_not_name_it(here, command, left_to_it):
    files = {"tests/e2e/test_it.py": "def test_it(): pass", "train.py": "", "run.sh": "pytest tests/e2e"}
    here.make(files, f"[tool.nox-stages.stages.e2e]\ncommand = [{command}]")
    project = load_project(here.root)
    claimed = claimed_by_others(project, project.settings.rows["unit"][0])
    assert [path for tests in claimed for path in tests.paths] == left_to_it
