"""Locks, pins and dependency sets, on indexes that the tests make."""

import subprocess
import sys

import pytest

import machine
from projects import NOXFILE, PASSING, Project
from wheels import index, wheel

pytestmark = pytest.mark.slow

PYPROJECT = """
    [project]
    name = "calc"
    version = "1"
    description = ""
    dependencies = ["stages_core>=1.1"]
    optional-dependencies.gpu = ["stages_gpu>=1"]
    [build-system]
    requires = ["flit_core"]
    build-backend = "flit_core.buildapi"
    [dependency-groups]
    base = ["stages_bounded>=1"]
    test = ["stages_free", "calc[gpu]", { include-group = "base" }]
    [[tool.uv.index]]
    name = "stable"
    url = "./stable"
    [tool.nox-stages]
    deps = ["default", "latest", "oldest", "nightly", "vendor"]
    install.packages = ["pytest>=3"]
    [tool.nox-stages.dep-sets]
    nightly.index = "nightly builds"
    vendor = { find-links = ["vendor"], packages = ["stages_added"] }
"""
NAMES = ("core", "gpu", "bounded", "free")


def lock(project):
    command = [sys.executable, "-m", "uv", "lock", "--quiet"]
    subprocess.run(command, cwd=project.root, env=project.env, check=True, timeout=200)


def installed(project, environment):
    folders = project.root.glob(f".nox/stages/envs/{environment}/lib/*/site-packages/*.dist-info")
    return dict(folder.stem.split("-") for folder in folders)


def test_each_set_gets_its_versions_and_no_file_is_rewritten(fresh):
    fresh.make({"pyproject.toml": PYPROJECT, "tests/test_a.py": PASSING})
    releases = {f"stages_{name}": ["1.0", "1.1", "1.2"] for name in NAMES}
    index(fresh.root / "stable", **releases)
    lock(fresh)
    index(fresh.root / "stable", **{name: [*old, "2.0", "2.1rc1"] for name, old in releases.items()})
    index(fresh.root / "nightly builds", stages_core=["3.0.dev1"])
    wheel(fresh.root / "vendor", "stages_added", "7")
    fresh.commit()

    assert "the group test, at the versions in uv.lock" in fresh.nox("-s", "install", within=400)
    found = {name: installed(fresh, f"py_{name}") for name in ("default", "latest", "oldest", "nightly", "vendor")}
    assert {name: [versions[f"stages_{one}"] for one in NAMES] for name, versions in found.items()} == {
        "default": ["1.2", "1.2", "1.2", "1.2"],
        "latest": ["2.0", "2.0", "2.0", "2.0"],
        "oldest": ["1.1", "1.0", "1.0", "2.0"],
        "nightly": ["3.0.dev1", "2.1rc1", "2.1rc1", "2.1rc1"],
        "vendor": ["2.0", "2.0", "2.0", "2.0"],
    }
    assert [name for name, versions in found.items() if "stages_added" in versions] == ["vendor"]
    assert found["oldest"]["pytest"] == found["latest"]["pytest"]
    assert "pytest_xdist" not in found["default"]

    index(fresh.root / "nightly builds", stages_core=["3.0.dev1", "3.0.dev2"])
    output = fresh.nox("-s", "unit(deps='oldest')", "unit(deps='nightly')")
    assert "py_oldest: nothing has changed" in output and "what nightly builds offers changed" in output
    assert installed(fresh, "py_nightly")["stages_core"] == "3.0.dev2"
    fresh.git("checkout", "--", "nightly builds")
    assert fresh.git("diff", "--name-only") == ""


def test_oldest_leaves_aside_a_pytest_that_the_project_itself_needs(fresh):
    index(fresh.root / "stable", stages_core=["1.0", "2.0"], stages_free=["1.0", "2.0"])
    fresh.write({
        "noxfile.py": NOXFILE,
        "pyproject.toml": """
            [project]
            name = "calc"
            version = "1"
            dependencies = ["pytest>=4.6", "stages_core"]
            optional-dependencies = { test = ["coverage", "calc[more]"], more = ["stages_free"] }
            [tool.uv]
            package = false
            sources.stages_core = { index = "stable" }
            index = [{ name = "stable", url = "./stable", explicit = true }]
            [tool.nox-stages]
            deps = "oldest"
            workers = 1
            install.find-links = ["stable/stages-free"]
        """,
        "calc.py": "def one():\n    return 1\n",
        "tests/test_a.py": PASSING,
    })  # fmt: skip
    fresh.nox("-s", "unit")
    versions = installed(fresh, "py_oldest")
    assert (versions["stages_core"], versions["stages_free"]) == ("1.0", "2.0")
    assert "pytest_xdist" in versions and "calc" not in versions


def test_a_pin_stands_and_one_that_is_too_old_is_refused(fresh):
    fresh.make({"tests/test_a.py": PASSING}, deps=["pytest==7.4.4", "coverage==7.6.1"])
    output = fresh.nox("-s", "unit", ok=False)
    assert "has coverage 7.6.1, and nox-stages needs 7.10.6 or newer" in output and "the group test" in output
    fresh.make({}, '[tool.nox-stages]\ncoverage = "off"\n', deps=["pytest==7.4.4", "coverage==7.6.1"])
    assert "pytest-7.4.4" in fresh.nox("-s", "unit")


def test_a_locked_commit_stands_when_its_branch_moves_on(fresh, tmp_path):
    wheel(fresh.root / "wheels", "stages_leaf", "1.0")
    library = Project(tmp_path / "library").write({
        "pyproject.toml": """
            build-system = { requires = ["flit_core"], build-backend = "flit_core.buildapi" }
            project = { name = "library", version = "1", description = "", optional-dependencies.x = ["stages_leaf"] }
        """,
        "library.py": "ANSWER = 1\n",
    })  # fmt: skip
    library.commit()
    settings = f"""
        [tool.uv]
        find-links = ["wheels"]
        sources.library = {{ git = "{library.root.as_uri()}", branch = "main" }}
    """
    test = PASSING + "    import library, stages_leaf\n    assert library.ANSWER == 1\n"
    fresh.make({"tests/test_a.py": test}, settings, deps=["library[x]"])
    lock(fresh)
    library.write({"library.py": "ANSWER = 2\n"}).commit()
    fresh.nox("-s", "unit")


def test_a_lock_whose_default_group_conflicts_with_the_tests(fresh):
    for version in ("1.0", "2.0"):
        wheel(fresh.root / "wheels", "stages_leaf", version)
    settings = """
        dev = ["stages_leaf==2.0"]
        [tool.uv]
        find-links = ["wheels"]
        conflicts = [[{ group = "dev" }, { group = "test" }]]
    """
    lock(fresh.make({"tests/test_a.py": PASSING}, settings, deps=["stages_leaf==1.0"]))
    fresh.nox("-s", "unit")
    assert installed(fresh, "py_default")["stages_leaf"] == "1.0"


def test_tox_lines_follow_an_interpreter_that_is_named_by_its_path(fresh):
    other = "3.12" if sys.version_info.minor != 12 else "3.11"
    own = f"py3{sys.version_info.minor}"
    settings = f'[tool.nox-stages]\npython = "{machine.python(other)}"\ninstall.find-links = ["wheels"]'
    tox = f"[testenv]\ndeps =\n {own}: stages_own\n {other}: -r other.txt\n"
    fresh.write({"pyproject.toml": settings, "tox.ini": tox, "other.txt": "stages_other==1", "noxfile.py": NOXFILE})
    fresh.write({"tests/test_a.py": ""})
    for name, version in (("stages_own", "1"), ("stages_other", "1"), ("stages_other", "2")):
        wheel(fresh.root / "wheels", name, version)
    fresh.nox("-s", "install")
    assert installed(fresh, "*").keys() & {"stages_own", "stages_other"} == {"stages_other"}
    fresh.write({"other.txt": "stages_other==2"})
    assert "other.txt changed" in fresh.nox("-s", "install")
    assert installed(fresh, "*")["stages_other"] == "2"


def test_uv_installs_what_poetrys_tables_mean(fresh):
    module = (
        '[project]\nname = "{}"\nversion = "1"\ndescription = ""\n'
        '[build-system]\nrequires = ["flit_core"]\nbuild-backend = "flit_core.buildapi"'
    )
    repository = Project(fresh.root.parent / "repository")
    repository.write({"lib/pyproject.toml": module.format("stages_git"), "lib/stages_git.py": ""}).commit()
    pyproject = f"""
        [tool.poetry]
        package-mode = false
        [tool.poetry.group.test.dependencies]
        stages_union = "^1 || ^3"
        stages_patch = {{ version = "*", python = ">=3.{sys.version_info.minor}.{sys.version_info.micro + 1}" }}
        stages_git = {{ git = "{repository.root.as_uri()}", subdirectory = "lib" }}
        stages_path = {{ path = "my libs", subdirectory = "a", python = ">=3.10" }}
        [tool.nox-stages]
        install.find-links = ["wheels"]
    """
    fresh.write({"pyproject.toml": pyproject, "noxfile.py": NOXFILE, "tests/test_a.py": ""})
    fresh.write({"my libs/a/pyproject.toml": module.format("stages_path"), "my libs/a/stages_path.py": ""})
    for name, version in (("stages_union", "1.5"), ("stages_union", "2"), ("stages_patch", "1")):
        wheel(fresh.root / "wheels", name, version)
    fresh.nox("-s", "install")
    ours = {name: version for name, version in installed(fresh, "*").items() if name.startswith("stages_")}
    assert ours == {"stages_union": "1.5", "stages_git": "1", "stages_path": "1"}


def test_a_locked_package_comes_from_its_index_and_an_axis_moves_only_what_it_must(fresh):
    index(fresh.root / "cpu", stages_engine=["2"])
    wheel(fresh.root / "cpu/stages-engine", "stages_engine", "2", files={"stages_engine.py": "VERSION = 'cpu'"})
    public = fresh.root / "public"
    index(public, stages_engine=["2"], stages_core=["1", "2"], stages_kernel=["1", "2"], stages_still=["1"])
    for version in ("1", "2"):
        wheel(public / "stages-core", "stages_core", version, [f"stages_kernel=={version}", "stages_engine"])
    pyproject = """
        [project]
        name = "app"
        version = "1"
        dependencies = ["stages_core", "stages_still"]
        optional-dependencies.engine = ["stages_engine"]
        [tool.uv]
        package = false
        sources.stages_engine.index = "cpu"
        index = [{ name = "cpu", url = "./cpu", explicit = true }, { url = "./public" }]
        [tool.nox-stages]
        matrix.core = ["1"]
        install.packages = ["stages_core=={matrix.core}.*"]
    """
    lock(fresh.write({"pyproject.toml": pyproject, "noxfile.py": NOXFILE, "tests/test_a.py": ""}))
    index(public, stages_still=["1", "2"])
    assert "in place of the locked versions: stages-core==1" in fresh.nox("-s", "install")
    versions = installed(fresh, "*")
    assert [versions[f"stages_{name}"] for name in ("core", "kernel", "still")] == ["1", "1", "1"]
    [engine] = fresh.root.glob(".nox/stages/envs/*/lib/*/site-packages/stages_engine.py")
    assert "cpu" in engine.read_text()


def test_a_sets_index_wins_over_the_projects_source_and_goes_only_with_its_own_torch_backend(fresh):
    index(fresh.root / "stable", torch=["2.9+cpu"], stages_core=["1"])
    index(fresh.root / "nightly", torch=["3.0.dev1+cpu"], stages_core=["2.dev1"])
    pyproject = """
        project = {{ name = "app", version = "1", dependencies = ["torch", "stages_core"] }}
        [tool.uv]
        package = false
        sources = {{ torch.index = "stable", stages_core.index = "stable" }}
        index = [{{ name = "stable", url = "./stable", explicit = true }}]
        [tool.nox-stages]
        deps = "nightly"
        dep-sets.nightly.index = "nightly"
        install.torch-backend = "{}"
    """
    fresh.write({"pyproject.toml": pyproject.format("cu128"), "noxfile.py": NOXFILE, "tests/test_a.py": ""})
    assert 'has torch 3.0.dev1+cpu, but `install.torch-backend = "cu128"`' in fresh.nox("-s", "install", ok=False)
    fresh.write({"pyproject.toml": pyproject.format("cpu")}).nox("-s", "install")
    versions = installed(fresh, "*")
    assert (versions["torch"], versions["stages_core"]) == ("3.0.dev1+cpu", "2.dev1")


def test_a_workspace_with_no_project_installs_and_measures_its_members_with_their_default_groups(fresh):
    wheel(fresh.root / "wheels", "stages_leaf", "1")
    fresh.write({
        "noxfile.py": NOXFILE,
        "pyproject.toml": '[tool.uv]\nworkspace.members = ["packages/*"]\nfind-links = ["wheels"]',
        "packages/io/pyproject.toml": """
            build-system = { requires = ["flit_core"], build-backend = "flit_core.buildapi" }
            project = { name = "calc_io", version = "1", description = "" }
            dependency-groups.dev = ["stages_leaf"]
        """,
        "packages/io/src/calc_io/__init__.py": "x = 1\n",
        "packages/io/tests/test_io.py": "def test_it():\n    import calc_io, stages_leaf\n",
    })  # fmt: skip
    lock(fresh)
    fresh.nox("-s", "unit", "coverage-report")
    assert list(fresh.report()["files"]) == ["packages/io/src/calc_io/__init__.py"]


def test_poetrys_lock_and_all_its_groups_are_followed(fresh):
    index(fresh.root / "public", stages_core=["1", "2"], stages_plot=["1"], stages_engine=["3"])
    index(fresh.root / "cpu", stages_engine=["2+cpu"])
    pyproject = f"""
        [tool.poetry]
        package-mode = false
        dependencies = {{ stages_core = "*", stages_engine = "*" }}
        group.test.dependencies.pytest = "*"
        group.plots.dependencies.stages_plot = "*"
        group.docs = {{ optional = true, dependencies.never-resolved = "*" }}
        source = [{{ name = "ours", url = "{fresh.root.as_uri()}/public" }}]
    """
    source = f'{{ type = "legacy", url = "{fresh.root.as_uri()}/cpu" }}'
    locked = f"""
        package = [
          {{ name = "coverage", version = "7.0" }},
          {{ name = "stages-core", version = "1" }},
          {{ name = "stages-engine", version = "2+cpu", source = {source} }},
        ]
    """
    fresh.write({"pyproject.toml": pyproject, "poetry.lock": locked, "noxfile.py": NOXFILE, "tests/test_a.py": ""})
    assert "Poetry's groups test, plots, at the versions in poetry.lock" in fresh.nox("-s", "install")
    ours = {name: version for name, version in installed(fresh, "*").items() if name.startswith("stages_")}
    assert ours == {"stages_core": "1", "stages_engine": "2+cpu", "stages_plot": "1"}
