"""The package as users get it runs the example outside the checkout."""

import shutil
import zipfile

import pytest

import machine
from installed import install, uv
from projects import REPOSITORY, Project, Running

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a git repository, so that what is tested is what would be committed."""
    copy = Project(tmp_path_factory.mktemp("repository"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(REPOSITORY / name, copy.root)
    shutil.copytree(REPOSITORY / "tasks", copy.root / "tasks")
    return copy.root, copy.commit()


@pytest.mark.parametrize("version", ["3.10", "3.13"])
@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_the_example_runs(tmp_path, fresh, repository, kind, version):
    python, (folder, commit) = machine.python(version), repository
    project = fresh.copy_of(REPOSITORY / "examples/trainer")
    if kind == "wheel":
        uv("build", "--wheel", f"--out-dir={tmp_path}", folder)
        [wheel] = tmp_path.glob("*.whl")
        names = zipfile.ZipFile(wheel).namelist()
        assert {"nox_stages/py.typed", "nox_stages/schema.json"} <= set(names)
        assert not any(name.startswith("tasks") for name in names)
        programs = install(tmp_path / "tools", python=python, product=wheel)
    else:  # plain Nox fetches it, as the README shows
        metadata = f'# /// script\n# dependencies = ["nox", "nox-stages @ git+{folder.as_uri()}@{commit}"]\n# ///\n'
        project.write({"noxfile.py": metadata + project.read("noxfile.py")})
        programs = install(tmp_path / "tools", python=python, product="nox[uv]")
    Running([programs / "nox"], project.root, project.env, "").finish(within=600)
    assert project.report()["totals"]["percent_covered"] == 100
    assert project.run("distributed")["inputs"]["python_version"].startswith(version)
