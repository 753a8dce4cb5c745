"""Projects and dependencies that are built from source."""

import tarfile

import pytest

import machine
from projects import NOXFILE, PASSING
from wheels import wheel

pytestmark = pytest.mark.slow

C_SOURCE = """
    #include <Python.h>
    #include "answer.h"
    static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_fast"};
    PyMODINIT_FUNC PyInit__fast(void) {
        PyObject *module = PyModule_Create(&definition);
        PyModule_AddIntConstant(module, "ANSWER", ANSWER);
        return module;
    }
"""
PYPROJECT = """
    [build-system]
    requires = ["setuptools"]
    build-backend = "setuptools.build_meta"
    [project]
    name = "py-speedy"
    version = "1"
    dependencies = ["never-resolved"]
    [tool.nox-stages.install]
    build-isolation = false
    no-deps = true
    verify = "import speedy.{module}"
"""


def test_a_c_extension_is_built_in_the_environment_and_kept_current(fresh):
    machine.program("cc")
    fresh.write({
        "noxfile.py": NOXFILE,
        "pyproject.toml": PYPROJECT.format(module="_misspelt"),
        "setup.py": """
            import time
            import pytest  # which an isolated build would lack
            from setuptools import Extension, setup
            with open("csrc/generated.h", "w") as file:
                file.write(f"// {time.time()}")
            setup(ext_modules=[Extension("speedy._fast", ["csrc/fast.c"])])
        """,
        "csrc/fast.c": C_SOURCE,
        "csrc/answer.h": "#define ANSWER 1\n",
        "src/speedy/__init__.py": "from speedy._fast import ANSWER\n",
        "tests/test_a.py": "import speedy\ndef test_answer():\n    assert speedy.ANSWER == 2\n",
    })  # fmt: skip
    output = fresh.nox("-s", "unit", ok=False)
    assert "`install.verify` failed" in output and "No module named 'speedy._misspelt'" in output
    assert "`install.verify` failed" in fresh.nox("-R", "-s", "install", ok=False)
    fresh.write({"pyproject.toml": PYPROJECT.format(module="_fast")})
    assert "nothing has changed" in fresh.nox("-s", "install")

    fresh.write({"csrc/answer.h": "#error not yet\n"})
    output = fresh.nox("-s", "install", ok=False)
    assert "csrc/answer.h changed" in output and "not yet" in output and "building the project failed" in output
    fresh.write({"csrc/answer.h": "#define ANSWER 2\n"})
    assert "updating .nox/stages/envs/py_default" in fresh.nox("-R", "-s", "unit", "coverage-report")
    assert list(fresh.report()["files"]) == ["src/speedy/__init__.py"]

    fresh.write({"src/speedy/more.py": ""})
    assert "nothing has changed" in fresh.nox("-s", "install")
    [extension] = fresh.root.glob("src/speedy/*.so")
    extension.unlink()
    assert f"this environment's build: src/speedy/{extension.name}" in fresh.nox("-s", "install")
    assert extension.exists()


def test_packages_that_are_built_from_source_get_none_of_each_others_files(fresh, tmp_path):
    (fresh.root / "sdists").mkdir()
    for name in ("stages_left", "stages_right"):
        source = tmp_path / f"{name}-1"
        source.mkdir()
        (source / f"{name}.py").touch()
        (source / "setup.py").write_text(f"import setuptools\nsetuptools.setup(name={name!r}, version='1')\n")
        with tarfile.open(fresh.root / "sdists" / f"{source.name}.tar.gz", "w:gz") as archive:
            archive.add(source, source.name)
    settings = '[tool.nox-stages.install]\nfind-links = ["sdists"]\n'
    fresh.make({"tests/test_a.py": PASSING}, settings, deps=["stages_left", "stages_right"])
    fresh.nox("-s", "install", UV_CONCURRENT_BUILDS="1")
    for name, other in (("stages_left", "stages_right"), ("stages_right", "stages_left")):
        [record] = fresh.root.glob(f".nox/stages/envs/*/lib/*/site-packages/{name}-1.dist-info/RECORD")
        assert f"{name}.py" in record.read_text() and other not in record.read_text()


def test_no_deps_still_installs_an_extra_that_only_setup_py_knows(fresh):
    wheel(fresh.root / "wheels", "stages_leaf", "1.0")
    fresh.write({
        "noxfile.py": NOXFILE,
        "pyproject.toml": '[tool.nox-stages.install]\nno-deps = true\nfind-links = ["wheels"]\n',
        "setup.py": """
            from setuptools import setup
            setup(
                name="thing",
                version="1",
                packages=["plain", "space.part"],
                py_modules=["single"],
                install_requires=["never-resolved"],
                extras_require={
                    "test": ["thing[more]", "never-resolved; python_version < '3'"],
                    "more": ["stages_leaf"],
                    "docs": ["never-resolved"],
                },
            )
        """,
        **dict.fromkeys(["plain/__init__.py", "space/part/a.py", "single.py", "unshipped/__init__.py"], "x = 1\n"),
        "tests/test_a.py": "def test_imports():\n    import single, space.part.a, stages_leaf, unshipped\n",
    })  # fmt: skip
    fresh.nox("-s", "unit", "coverage-report")
    assert sorted(fresh.report()["files"]) == ["plain/__init__.py", "single.py", "space/part/a.py"]


def test_a_file_that_the_build_generates_is_no_edit_and_is_made_again_when_it_is_missing(fresh):
    setup = """
        import setuptools, time
        open("thing/_version.py", "w").write(f"AT = {time.time()}")
        with open("plugins" + ".list") as plugins:
            setuptools.setup(name="thing", version="1", packages=["thing"], entry_points={"thing": plugins.read()})
    """
    fresh.write({"noxfile.py": NOXFILE, "setup.py": setup, "thing/__init__.py": "", "plugins.list": "a = thing"})
    fresh.nox("-s", "install")
    fresh.write({"thing/__init__.py": "x = 1", "thing/data.json": "{}"})
    assert "nothing has changed" in fresh.nox("-s", "install")
    (fresh.root / "thing/_version.py").unlink()
    assert "thing/_version.py went missing" in fresh.nox("-s", "install")
    assert (fresh.root / "thing/_version.py").exists()
    assert "plugins.list changed" in fresh.write({"plugins.list": "b = thing"}).nox("-s", "install")


def test_each_variant_runs_its_own_build_also_in_parallel(fresh):
    machine.program("cc")
    test = """
        import ctypes, glob, os, time
        def test_it():
            time.sleep(1)  # in which the other variant would build
            [library] = glob.glob("speedy/*.so")  # by its path, as torch loads operators
            assert ctypes.CDLL(library).answer() == int(os.environ["WANTED"])
    """
    fresh.write({
        "noxfile.py": NOXFILE,
        "pyproject.toml": """
            [tool.nox-stages]
            coverage = "off"
            matrix.answer = ["1", "2"]
            install.env.ANSWER = "{matrix.answer}"
            env.WANTED = "{matrix.answer}"
        """,
        "setup.py": """
            import os
            from setuptools import Extension, setup
            fast = Extension("speedy._fast", ["fast.c"], define_macros=[("ANSWER", os.environ["ANSWER"])])
            setup(name="speedy", version="1", packages=["speedy"], ext_modules=[fast])
        """,
        "fast.c": "int answer(void) { return ANSWER; }",
        "speedy/__init__.py": "",
        "tests/test_it.py": test,
    })  # fmt: skip
    fresh.nox("-j", "2", "-s", "unit")
    output = fresh.nox("-j", "2", "-s", "unit")
    assert output.count("nothing has changed") == 2 and "switching the checkout" in output


def test_a_meson_python_project_can_be_imported_and_its_python_costs_no_build(fresh):
    machine.program("cc")
    fresh.write({
        "noxfile.py": NOXFILE,
        "pyproject.toml": """
            build-system = { requires = ["meson-python"], build-backend = "mesonpy" }
            project = { name = "speedy", version = "1" }
        """,
        "meson.build": """
            project('speedy', 'c')
            py = import('python').find_installation(pure: false)
            py.install_sources('speedy/__init__.py', subdir: 'speedy')
            py.extension_module('_fast', 'fast.c', install: true, subdir: 'speedy')
        """,
        "fast.c": C_SOURCE,
        "answer.h": "#define ANSWER 1\n",
        "speedy/__init__.py": "",
        "tests/test_a.py": "import speedy\ndef test_answer():\n    assert speedy.ANSWER == 1\n",
    })  # fmt: skip
    fresh.nox("-s", "install")
    assert "nothing has changed" in fresh.write({"speedy/__init__.py": "from ._fast import ANSWER"}).nox("-s", "unit")
    assert not (fresh.root / "build").exists()
