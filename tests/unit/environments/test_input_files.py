"""Which files an environment says that it is made from."""

import pytest

from nox_stages.commands.configuration import load_project
from nox_stages.environments import input_files
from nox_stages.settings.matrix import Variant

PROJECT = '[project]\nname = "calc"\n'


def existing_inputs(root):
    names = input_files(load_project(root), Variant("unit", None, "default"))
    return {name for name in names if (root / name).exists()} - {"pyproject.toml"}


@pytest.mark.parametrize(
    ("pyproject", "files"),
    [
        (PROJECT, {"requirements/test.txt": "-r base.txt", "requirements/base.txt": "-c ../p.txt", "p.txt": ""}),
        (PROJECT, {"tox.ini": "[testenv]\ndeps = -r deps/a.txt", "deps/a.txt": ""}),
        (PROJECT + 'dynamic = ["dependencies"]\n[tool.setuptools.dynamic]\ndependencies.file="a.in"', {"a.in": ""}),
        ("", {"setup.py": "read('deps', 'base.list')", "deps/base.list": ""}),
        ("", {"setup.py": "", "setup.cfg": "[options]\ninstall_requires = file: deps.txt", "deps.txt": ""}),
        (
            '[tool.nox-stages]\ninstall.conda = "ci/env.yml"',
            {"ci/env.yml": "dependencies: [pip: [-r a.txt, -e ..]]", "ci/a.txt": "-r b.txt", "ci/b.txt": ""},
        ),
        (
            '[tool.nox-stages]\ninstall.pixi = "default"',
            {"pixi.toml": 'activation.scripts = ["on.sh"]', "pixi.lock": "", "on.sh": ""},
        ),
    ],
)  # fmt: skip
def test_every_file_that_names_dependencies_counts_and_no_other(fresh, pyproject, files):
    fresh.write({"pyproject.toml": pyproject, "docs/requirements.txt": "", "calc.py": "", **files})
    assert existing_inputs(fresh.root) == set(files)


def test_a_member_is_made_from_the_workspaces_lock_and_the_members_that_it_needs(fresh):
    needs = {"calc": ["core"], "core": ["base"], "base": [], "other": ["calc"]}
    for name, dependencies in needs.items():
        fresh.write({f"packages/{name}/pyproject.toml": f'[project]\nname = "{name}"\ndependencies = {dependencies}'})
    fresh.write({"pyproject.toml": '[tool.uv.workspace]\nmembers = ["packages/*"]', "uv.lock": ""})
    assert existing_inputs(fresh.root / "packages/calc") == {
        "../../pyproject.toml",
        "../../uv.lock",
        "../core",
        "../base",
    }
