"""What uv is asked to install, where the project's own tool is the reference."""

import pytest

from nox_stages.commands.configuration import load_project
from nox_stages.environments.uv.commands import Commands
from nox_stages.places.host import Host
from nox_stages.plan.install import plan_install
from nox_stages.settings.matrix import Variant

GROUPS = '[project]\nname = "calc"\n[dependency-groups]\ntest = ["pytest"]\ndev = ["a"]\ncpu = ["b"]\n'


def options(folder, start, env=None):
    project = load_project(folder.root)
    plan = plan_install(project, Variant("unit", None, "default"), existing=False)
    command = Commands(Host(project), plan, folder.root / "env", folder.root / "python", env or {}).shown()[-1]
    return [word.removeprefix(start) for word in command if word.startswith(start)]


@pytest.mark.parametrize(
    ("settings", "groups"),
    [
        ("", "test"),
        ("[tool.uv]\npackage = true", "test dev"),
        ('[tool.uv]\ndefault-groups = ["cpu"]', "test cpu"),
        ('[tool.uv]\ndefault-groups = "all"', "test dev cpu"),
        ("[tool.uv]\ndefault-groups = []", "test"),
        ('[tool.uv]\nconflicts = [[{ group = "dev" }, { group = "test" }]]', "test"),
        ('[tool.uv]\ndefault-groups = "all"\n[tool.nox-stages]\ninstall.groups = ["test"]', "test"),
    ],
)
def test_a_uv_project_gets_its_default_groups_unless_the_settings_choose(fresh, settings, groups):
    assert options(fresh.write({"pyproject.toml": GROUPS + settings}), "--group=") == groups.split()


@pytest.mark.parametrize(
    ("settings", "env", "strategy"),
    [
        ("", {}, ["unsafe-best-match"]),
        ('[tool.nox-stages]\ninstall.index = "https://private.example"', {}, []),
        ("", {"UV_INDEX_STRATEGY": "first-index"}, []),
    ],
)
def test_a_requirements_file_has_pips_rule_for_extra_indexes_unless_uv_is_told_of_one(fresh, settings, env, strategy):
    fresh.write({"pyproject.toml": settings, "requirements.txt": "-r more.txt\n--pre"})
    fresh.write({"more.txt": "--extra-index-url https://wheels.example\ntorch"})
    assert options(fresh, "--index-strategy=", env) == strategy
    assert options(fresh, "--prerelease=") == ["allow"]


def test_scikit_build_cores_folder_is_the_environments_own(fresh):
    settings = '[tool.scikit-build]\nbuild-dir = "build/{wheel_tag}"\neditable.rebuild = true'
    found = options(fresh.write({"pyproject.toml": GROUPS + settings}), "--config-settings-package=calc:")
    assert found == [f"build-dir={fresh.root}/env/builds/calc", "editable.rebuild=false"]
