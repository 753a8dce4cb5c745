"""Which variants a stage's bare name stands for."""

from projects import PASSING

FILES = {"tests/test_core.py": PASSING, "tests/test_cli.py": PASSING}
SETTINGS = """
    [tool.nox-stages.stages.unit]
    default = false
    deps = ["default", "oldest"]
    matrix.part = ["cli", "core"]
    matrix.include = [
      { part = "cli", tests = ["tests/test_cli.py"] },
      { part = "core", ignore = ["tests/test_cli.py"] },
      { part = "core", deps = "default", default = true },
    ]
"""


def parts_that_ran(project):
    return [folder.name.rpartition("-")[2] for folder in project.folders("unit")]


def test_the_bare_name_takes_the_default_variant_and_a_full_name_any(make):
    project = make(FILES, SETTINGS)
    listing = [line.partition(" ->")[0] for line in project.nox("-l").splitlines() if "unit(" in line]
    assert [line for line in listing if line.startswith("*")] == ["* unit(deps='default', part='core')"]
    assert len(listing) == 4
    project.nox("-s", "unit")
    assert parts_that_ran(project) == ["core"]
    project.nox("-j", "2", "-s", 'unit(deps="default",part="cli")')
    assert parts_that_ran(project) == ["cli", "core"]


def test_a_path_runs_in_the_nearest_variant_that_holds_it(make):
    project = make(FILES, SETTINGS)
    project.nox("-s", "unit", "--", "-x", "tests/test_cli.py::test_one")
    assert parts_that_ran(project) == ["cli"]


def test_a_wrong_path_is_refused_before_the_install(fresh):
    fresh.make(FILES, SETTINGS)
    assert "Did you mean tests/test_cli.py?" in fresh.nox("-s", "unit", "--", "tests/test_clj.py", ok=False)
    output = fresh.nox("-k", "unit and core", "--", "tests/test_cli.py", ok=False)
    assert """run `nox -s "unit(deps='default', part='cli')" -- ...`""" in output
    assert not (fresh.root / ".nox/stages/envs").exists()
