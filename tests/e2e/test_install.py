"""Building, reusing and sharing environments."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

import machine
from projects import NOXFILE, PASSING, Project, eventually
from wheels import wheel

pytestmark = pytest.mark.slow

REUSED = "nothing has changed"
ENVIRONMENTS = ".nox/stages/envs"
HELD_BUILD = {
    "pyproject.toml": """
        [build-system]
        requires = ["flit_core"]
        build-backend = "backend"
        backend-path = ["builder"]
        [project]
        name = "calc"
        version = "1"
        description = ""
    """,
    "builder/backend.py": """
        import os, time
        import flit_core.buildapi
        from flit_core.buildapi import *

        def build_editable(*args, **kwargs):
            with open("builds", "a") as log:
                log.write("began\\n")
            while os.path.exists("hold"):
                time.sleep(0.05)
            return flit_core.buildapi.build_editable(*args, **kwargs)
    """,
}


def environments(project, folder=ENVIRONMENTS):
    return sorted(path.name for path in (project.root / folder).iterdir() if path.is_dir())


def test_an_environment_is_shared_reused_and_rebuilt_as_nox_is_told(fresh):
    settings = '[tool.nox-stages.stages.e2e]\ninstall.verify = "import calc"\n'
    fresh.make({"tests/test_a.py": PASSING, "tests/e2e/test_b.py": PASSING}, settings).commit()
    output = fresh.nox("-j", "2", "-s", "unit", "e2e", PIP_INDEX_URL="file:///nowhere")
    assert output.count("there is none yet") == output.count(REUSED) == 1
    assert "test dependencies come from the group test" in output
    assert "uv ignores" in output and "PIP_INDEX_URL" in output
    assert environments(fresh) == ["py_default"]
    assert fresh.git("status", "--porcelain") == ""

    # uv refuses to start with this value, so it was not called.
    assert REUSED in fresh.nox("-s", "install", UV_LINK_MODE="none of them")

    wheel(fresh.root / "wheels", "stages_leaf", "1.0")
    fresh.make({}, '[tool.nox-stages.install]\nfind-links = ["wheels"]\n', deps=["stages_leaf"])
    fresh.write({"tests/test_a.py": PASSING + "    import stages_leaf\n"})
    assert "unchecked" in fresh.nox("-R", "-s", "unit", ok=False)
    assert "the group test" in fresh.nox("-s", "unit").partition("building")[2].splitlines()[0]

    python = fresh.root / ENVIRONMENTS / "py_default/bin/python"
    remove = [sys.executable, "-m", "uv", "pip", "uninstall", f"--python={python}", "stages_leaf"]
    subprocess.run(remove, check=True, timeout=120)
    fresh.write({"tests/test_a.py": "raise SystemExit"})
    assert "what is installed in" in fresh.nox("--install-only", "-s", "unit", "coverage-report")
    assert fresh.outcomes("unit") == {"test_one": "passed"}

    output = fresh.nox("--reuse-venv=never", "-s", "install", "e2e")
    assert output.count("py_default: --reuse-venv=never") == output.count(REUSED) == 1


def test_an_unfinished_install_is_never_used_and_a_second_terminal_waits(fresh):
    fresh.make({**HELD_BUILD, "tests/test_a.py": PASSING, "hold": ""})
    killed = fresh.start("-s", "install")
    assert eventually((fresh.root / "builds").exists, 200), killed.output
    os.kill(killed.process.pid, signal.SIGKILL)
    killed.finish(ok=False)
    assert eventually(lambda: not fresh.survivors())

    first = fresh.start("-R", "-s", "install")
    assert eventually(lambda: fresh.read("builds").count("began") == 2, 200), first.output
    second = fresh.start("-s", "unit")
    assert eventually(lambda: "waiting for another Nox" in second.output), second.output
    (fresh.root / "hold").unlink()
    assert "the last install did not finish" in first.finish()
    assert REUSED in second.finish()
    assert fresh.read("builds").count("began") == 2

    fresh.write({"hold": "", "builder/backend.py": fresh.read("builder/backend.py") + "\n# edited\n"})
    fresh.write({"pyproject.toml": fresh.read("pyproject.toml") + "[tool.nox-stages]\ninstall.timeout = 1\n"})
    output = fresh.nox("-s", "install", ok=False)
    assert "builder/backend.py changed" in output and "stopped at `install.timeout` (1 s)" in output
    assert eventually(lambda: not fresh.survivors())


def test_an_environment_is_not_rebuilt_under_a_running_stage(fresh):
    waits = "import os, time\n" + PASSING + "    open('began', 'w').close()\n"
    waits += "    while not os.path.exists('go'):\n        time.sleep(0.05)\n    import json, pytest\n"
    fresh.make({"tests/test_a.py": waits})
    stage = fresh.start("-s", "unit")
    assert eventually((fresh.root / "began").exists, 200), stage.output
    fresh.write({"src/more/__init__.py": ""})
    install = fresh.start("-s", "install")
    assert eventually(lambda: "waiting for the stages that are using" in install.output), install.output
    fresh.write({"go": ""})
    stage.finish()
    assert "src/more/ changed" in install.finish()


def test_pythons(fresh):
    other = "3.10" if sys.version_info[:2] != (3, 10) else "3.11"
    machine.python(other)
    checks = PASSING + f"    import sys\n    assert sys.version.startswith('{other}.')\n"
    fresh.make({"tests/test_a.py": checks}, f'[tool.nox-stages]\npython = ["{other}", "3.99"]\n')
    fresh.env["UV_PYTHON_DOWNLOADS"] = "never"
    assert "Python 3.99 was not found on this machine" in fresh.nox("-s", "unit", ok=False)
    runs = {folder.name: (folder / "junit.xml").read_text() for folder in fresh.folders("unit")}
    assert "test_one" in runs[f"unit_py{other}"] and "test_one" not in runs["unit_py3.99"]
    assert REUSED in fresh.nox("-s", "install", "-p", other)
    fresh.make({})
    assert f"py{other}_default: {REUSED}" in fresh.nox("-s", "install", "unit", "-P", other)


def test_existing_installs_nothing(fresh, tmp_path):
    fresh.make({"tests/test_a.py": PASSING}, '[tool.nox-stages]\nenv.PYTHONPATH = "src"\n', deps=["never-resolved"])
    here = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    assert "as it is" in fresh.nox("--no-venv", "-s", "unit", "coverage-report", PATH=here)
    assert fresh.covered() == {"one"}
    assert not (fresh.root / ENVIRONMENTS).exists()
    fresh.make({}, '[tool.nox-stages]\ndeps = ["default", "nightly"]\ninstall.packages = ["pytest<3"]\n')
    output = fresh.nox("--no-venv", "-s", "unit", ok=False, PATH=here)
    assert "the settings ask for pytest<3" in output and 'meant to test deps = "nightly"' in output

    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True, timeout=120)
    fresh.make({}, '[tool.nox-stages]\ninstall.mode = "existing"\n')
    output = fresh.nox("-s", "unit", ok=False, PATH=os.pathsep.join([str(tmp_path / "bare/bin"), here]))
    assert 'lacks pytest and coverage, and mode "existing" installs nothing' in output
    assert not list(tmp_path.glob("bare/lib/*/site-packages/*"))


def test_a_wheel_of_a_setup_py_project_in_an_awkward_folder(tmp_path):
    project = Project(tmp_path / "my project, 100% é")
    project.write({
        "noxfile.py": NOXFILE,
        "pyproject.toml": """
            [tool.nox-stages.install]
            mode = "wheel"
            constraints = ["my pins.txt"]
            find-links = ["wheels, old"]
        """,
        "setup.py": """
            from setuptools import setup
            setup(name="Other-Name", version="1", packages=["calc"], package_dir={"calc": "code/impl"})
        """,
        "code/impl/__init__.py": "def one():\n    return 1\n",
        "code/impl/unused.py": "x = 1\n",
        "requirements-dev.txt": "-e .\npytest\nstages_leaf\n",
        "my pins.txt": "stages_leaf<2\n",
        "tests/test_a.py": """
            import calc, stages_leaf
            def test_one():
                assert "site-packages" in calc.__file__
                assert (calc.one(), stages_leaf.VERSION) == (1, "1.0")
        """,
    })  # fmt: skip
    for version in ("1.0", "2.0"):
        wheel(project.root / "wheels, old", "stages_leaf", version)
    elsewhere = ("--envdir", str(tmp_path / "other envs"))
    project.nox(*elsewhere, "-s", "unit", "coverage-report")
    covered = {name: file["executed_lines"] for name, file in project.report()["files"].items()}
    assert covered == {"code/impl/__init__.py": [1, 2], "code/impl/unused.py": []}
    assert not {".nox", "build", ".stages-build"} & set(os.listdir(project.root))

    (project.root / "code/impl/unused.py").unlink()
    assert "code/impl/unused.py changed" in project.nox(*elsewhere, "-s", "install")
    assert [path.name for path in tmp_path.glob("other envs/stages/envs/*/lib/*/*/calc/*.py")] == ["__init__.py"]


def test_a_dependency_that_setup_py_no_longer_computes_is_removed(fresh):
    wheel(fresh.root / "wheels", "stages_leaf", "1.0")
    fresh.write({
        "noxfile.py": NOXFILE,
        "pyproject.toml": '[tool.nox-stages]\ninstall.find-links = ["wheels"]',
        "setup.py": """
            from setuptools import setup
            setup(name="calc", version="1", py_modules=["calc"], install_requires=open("deps/base.txt").read())
        """,
        "calc.py": "import stages_leaf",
        "deps/base.txt": "stages_leaf",
        "tests/test_a.py": "def test_one():\n    import calc",
    })  # fmt: skip
    fresh.nox("-s", "unit")
    output = fresh.write({"deps/base.txt": ""}).nox("-s", "unit", ok=False)
    assert "the dependencies that the build computes changed" in output and "No module named 'stages_leaf'" in output


def test_a_folder_that_cannot_be_put_on_path_is_named(tmp_path):
    project = Project(tmp_path / "run-12:30").make({"tests/test_it.py": PASSING})
    assert "contains a `:`" in project.nox("-s", "unit", ok=False)


def test_a_project_that_is_no_package(fresh):
    wheel(fresh.root / "wheels", "stages_leaf", "1.0")
    fresh.write({
        "noxfile.py": NOXFILE,
        "requirements.txt": "--find-links ./wheels\nstages_leaf\n./libs/helper\n",
        "libs/helper/pyproject.toml": """
            build-system = { requires = ["flit_core"], build-backend = "flit_core.buildapi" }
            project = { name = "helper", version = "1", description = "" }
        """,
        "libs/helper/helper.py": "ANSWER = 1\n",
        "train.py": "import helper, stages_leaf\n\ndef answer():\n    return helper.ANSWER\n",
        "tests/test_a.py": "import train\ndef test_answer():\n    assert train.answer() == 2\n",
    })  # fmt: skip
    assert "test dependencies come from requirements.txt\n" in fresh.nox("-s", "install")
    fresh.write({"libs/helper/helper.py": "ANSWER = 2\n"})
    assert "libs/helper/helper.py changed" in fresh.nox("-s", "unit", "coverage-report")
    assert list(fresh.report()["files"]) == ["train.py"]


def test_verify_gets_no_placeholder_for_a_port(make):
    verify = "import os; assert os.environ.get('MASTER_PORT', '0').isdigit()"
    settings = f'[tool.nox-stages.stages.distributed]\nlauncher = "local"\ninstall.verify = "{verify}"'
    make({"tests/distributed/test_it.py": PASSING}, settings).nox("-s", "distributed")


def test_only_imported_packages_are_compiled_even_where_bytecode_is_switched_off(fresh):
    tests = "import sys, calc\ndef test_it():\n    import pygments.lexers.ada\n    assert sys.dont_write_bytecode\n"
    project = fresh.make({"tests/test_it.py": tests})
    project.nox("-s", "unit", PYTHONDONTWRITEBYTECODE="1")
    compiled = {path.name.partition(".")[0] for path in project.root.glob(".nox/stages/envs/**/lexers/*/*.pyc")}
    assert "ada" in compiled and "zig" not in compiled
    assert not [*project.root.glob("src/**/*.pyc"), *project.root.glob("tests/**/*.pyc")]


def test_a_wheel_is_built_again_after_an_edit_of_a_package_that_is_named_like_tooling(fresh):
    settings = """
        [project]
        name = "calc"
        version = "1"
        [tool.setuptools]
        packages = ["calc", "tools"]
        package-dir = { "" = "src" }
        [tool.nox-stages]
        install.mode = "wheel"
    """
    tests = "import calc, tools\ndef test_it():\n    assert calc.one() == tools.ONE\n"
    fresh.make({"pyproject.toml": settings, "src/tools/__init__.py": "ONE = 1\n", "tests/test_it.py": tests})
    fresh.nox("-s", "unit")
    assert "nothing has changed" in fresh.nox("-s", "unit")
    assert "assert 1 == 2" in fresh.write({"src/tools/__init__.py": "ONE = 2\n"}).nox("-s", "unit", ok=False)


def test_a_run_that_is_named_after_a_version_does_not_pass_on_an_inherited_one(fresh):
    settings = """
        [tool.nox-stages]
        install = { inherit-packages = true, packages = ["msgspec=={matrix.msgspec}"] }
        matrix.msgspec = ["0.18.0"]
    """
    fresh.make({"tests/test_it.py": "def test_it():\n    pass\n"}, settings)
    path = os.pathsep.join([os.path.dirname(sys.executable), fresh.env["PATH"]])
    assert "is meant to test msgspec==0.18.0" in fresh.nox("-s", "unit", ok=False, PATH=path)


def test_a_wheel_that_lacks_a_subpackage_fails_although_pytest_puts_the_checkout_on_the_path(fresh):
    fresh.write({
        "noxfile.py": NOXFILE,
        "pyproject.toml": """
            project = { name = "calc", version = "1" }
            tool.setuptools.packages = ["calc"]
            tool.nox-stages.install.mode = "wheel"
        """,
        **dict.fromkeys(["calc/__init__.py", "calc/forgotten/__init__.py", "tests/__init__.py"], ""),
        "tests/test_it.py": "def test_shipped():\n    import calc\ndef test_forgotten():\n    import calc.forgotten\n",
        "calc/test_utils/__init__.py": "",
        "tests/test_more.py": "def test_helpers():\n    import calc.test_utils\n",
    })  # fmt: skip
    fresh.nox("-s", "unit", ok=False)
    assert fresh.outcomes("unit") == {"test_shipped": "passed", "test_forgotten": "failed", "test_helpers": "failed"}


def test_a_source_is_installed_with_its_dependencies_and_the_project_stays(fresh, tmp_path):
    wheel(fresh.root / "wheels", "stages_leaf", "1.0")
    theirs = Project(tmp_path / "theirs").write({
        "pyproject.toml": """
            build-system = { requires = ["setuptools", "setuptools-scm"] }
            project = { name = "theirs", dynamic = ["version"], dependencies = ["calc>=99", "stages_leaf"] }
            tool.setuptools_scm.version_file = "theirs/_version.py"
        """,
        "theirs/__init__.py": "import calc, stages_leaf\nfrom theirs._version import version\n",
        "tests/test_it.py": "import theirs\ndef test_it():\n    assert theirs.calc.one() == 1\n",
    })  # fmt: skip
    settings = f"""
        [tool.nox-stages.stages.upstream]
        source = {{ git = "{theirs.root}", rev = "{theirs.commit()}", install = true }}
        install.find-links = ["wheels"]
        tests = ["tests"]
    """
    fresh.make({}, settings).nox("-s", "install", "--", "upstream")
    assert REUSED in fresh.nox("-s", "upstream")  # in a checkout that has been cleaned of the generated file


def test_the_extras_of_an_inherited_package_are_installed(fresh, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "image"], check=True, timeout=120)
    [site] = tmp_path.glob("image/lib/*/site-packages")
    shutil.unpack_archive(wheel(tmp_path, "stages_core", "1", ['stages_leaf; extra == "plots"']), site, "zip")
    wheel(fresh.root / "wheels", "stages_leaf", "1.0")
    settings = '[tool.nox-stages.install]\ninherit-packages = true\nfind-links = ["wheels"]'
    fresh.make({"tests/test_a.py": PASSING}, settings, deps=["stages_core[plots]"])
    fresh.nox("-s", "install", PATH=os.pathsep.join([str(tmp_path / "image/bin"), fresh.env["PATH"]]))
    assert [path.name for path in fresh.root.glob(f"{ENVIRONMENTS}/*/lib/*/*/stages_*.py")] == ["stages_leaf.py"]
