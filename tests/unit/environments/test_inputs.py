"""Which changes make an environment stale, and what they are called."""

import pytest
from msgspec.structs import replace

from nox_stages.commands.configuration import load_project
from nox_stages.environments import inputs
from nox_stages.environments.observed import Observation
from nox_stages.environments.uv import UvBackend
from nox_stages.plan.install import plan_install
from nox_stages.settings.matrix import Variant
from projects import Project

PYPROJECT = """
[project]
name = "calc"
dependencies = ["numpy"]
[dependency-groups]
base = ["mock"]
test = ["pytest", { include-group = "base" }]
lint = ["ruff"]
[tool.ruff]
line-length = 100
[tool.setuptools]
zip-safe = true
script-files = ["bin/train"]
data-files.share = ["src/calc/*.json"]
[tool.uv.sources]
linked = { path = "libs/linked", editable = true }
[tool.nox-stages]
retries = 1
[tool.nox-stages.install]
groups = ["test"]
requirements = ["requirements/test.txt"]
timeout = 100
mode = "editable"
"""
FILES = {
    "pyproject.toml": PYPROJECT,
    "setup.py": "import calc\nfrom build_tools import flags\nread('deps', 'base.txt'), read('./README.md')\n",
    "deps/base.txt": "",
    "bin/train": "",
    "setup.cfg": "[flake8]\nselect = E\n[options]\nzip_safe = no\n",
    "uv.lock": "",
    "requirements/test.txt": "-c pins.txt\n-f wheels\nlibs/copied[all] ; python_version > '3'\n",
    "requirements/pins.txt": "six==1  # via a\n",
    "wheels/a-1-py3-none-any.whl": "",
    "libs/copied/copied.py": "",
    "libs/linked/linked.py": "",
    "src/calc/__init__.py": "",
    "src/calc/fast.pyx": "",
    "csrc/kernel.cu": "",
}


COMPILING = Observation(
    read=frozenset(["deps/base.txt", "README.md", "bin/train", "src/calc/__init__.py", "src/calc/a.json", "local.cfg"]),
    executed=frozenset(["build_tools/flags.py"]),
    ran_programs=True,
)
COPYING = replace(COMPILING, ran_programs=False)


def gathered(folder, env=None, deps="default", seen=COMPILING, copied=(), **more):
    project = load_project(folder.root)
    plan = plan_install(project, Variant("unit", None, deps), existing=False)
    observations = {".": seen, "libs/linked": Observation()}
    last = inputs.LastBuild(packaged=["src/calc"], copied=list(copied), observations=observations)
    return inputs.gather(UvBackend(), project, plan, env or {}, last=last, **more)


def verdict(before, now):
    anew = inputs.describe_change(before.values, now.values) or inputs.describe_change(
        before.dependencies, now.dependencies
    )
    update = inputs.describe_change(before.sources, now.sources)
    return f"anew: {anew}" if anew else update and f"update: {update}"


@pytest.mark.parametrize(
    ("path", "old", "new", "expected"),
    [
        ("pyproject.toml", '"numpy"', "", "anew: [project] in pyproject.toml changed"),
        ("pyproject.toml", '"mock"', "", "anew: the group test changed"),
        ("pyproject.toml", "zip-safe = true", "", "anew: [tool.setuptools] in pyproject.toml changed"),
        ("pyproject.toml", '"editable"', '"wheel"', "anew: install.mode changed"),
        ("pyproject.toml", "retries = 1", "workers = 2", "anew: the test dependencies changed"),
        ("setup.cfg", "= no", "= yes", "anew: [options] in setup.cfg changed"),
        ("setup.py", "", "#", "anew: setup.py changed"),
        ("uv.lock", "", "#", "anew: uv.lock changed"),
        ("requirements/pins.txt", "1", "2", "anew: requirements/pins.txt changed"),
        ("wheels/a-2-py3-none-any.whl", "", "", "anew: what wheels offers changed"),
        ("libs/copied/copied.py", "", "#", "anew: libs/copied/copied.py changed"),
        ("libs/linked/pyproject.toml", "", "#", "anew: libs/linked/pyproject.toml changed"),
        ("csrc/kernel.cu", "", "//", "update: csrc/kernel.cu changed"),
        ("CMakeLists.txt", "", "#", "update: CMakeLists.txt changed"),
        ("build_tools/flags.py", "", "#", "update: build_tools/flags.py changed"),
        ("deps/base.txt", "", "six", "update: deps/base.txt changed"),
        ("bin/train", "", "#", "update: bin/train changed"),
        ("src/calc/table.json", "", "{}", "update: src/calc/table.json changed"),
        ("csrc/kernel.tpp", "", "//", "update: csrc/kernel.tpp changed"),
        ("src/calc/test/value.tpp", "", "//", "update: src/calc/test/value.tpp changed"),
        ("src/calc/test/sample.json", "", "{}", None),
        ("csrc/generate.py", "", "#", "update: csrc/generate.py changed"),
        ("templates/gemm.jinja", "", "#", "update: templates/gemm.jinja changed"),
        (".cargo/config.toml", "", "#", "update: .cargo/config.toml changed"),
        ("src/calc/__init__.py", "", "__version__ = '2'", "update: src/calc/__init__.py changed"),
        ("src/calc/__init__.py", "", "LIMIT = 2", None),
        ("tests/data/sample.json", "", "{}", None),
        (".github/workflows/test.yml", "", "#", None),
        ("README.md", "", "#", None),
        ("src/second/__init__.py", "", "", "update: src/second/ changed"),
        ("pyproject.toml", '"ruff"', '"mypy"', None),
        ("pyproject.toml", "100", "120", None),
        ("pyproject.toml", "retries = 1", "retries = 2", None),
        ("setup.cfg", "= E", "= F", None),
        ("requirements/pins.txt", "via a", "via b", None),
        ("requirements/docs.in", "", "sphinx", None),
        ("libs/linked/linked.py", "", "#", None),
        ("csrc/kernel.cu", "", "", None),
        ("src/calc/__init__.py", "", "#", None),
        ("src/calc/fast.c", "", "// by Cython", None),
        ("docs/Makefile", "", "#", None),
        ("tests/__init__.py", "", "", None),
        ("scratch.py", "", "", None),
    ],
)
def test_an_edit(fresh, path, old, new, expected):
    fresh.write(FILES).git("init", "--quiet")
    before = gathered(fresh)
    text = FILES.get(path, "")
    assert verdict(before, gathered(fresh.write({path: text.replace(old, new) if old else text + new}))) == expected


@pytest.mark.parametrize(
    ("name", "matters"),
    [
        ("CFLAGS", True),
        ("UV_INDEX", True),
        ("TORCH_CUDA_ARCH_LIST", True),
        ("MAKEFLAGS", False),
        ("UV_CACHE_DIR", False),
        ("UV_INDEX_OURS_PASSWORD", False),
    ],
)
def test_a_variable(fresh, name, matters):
    found = verdict(gathered(fresh.write(FILES)), gathered(fresh, {name: "value"}))
    assert found == (f"anew: the variable {name} changed" if matters else None)


@pytest.mark.parametrize("path", ["src/calc/__init__.py", "src/calc/cube.obj", "src/second.py"])
def test_a_wheel_is_stale_after_any_edit_to_what_it_copies(fresh, path):
    before = gathered(fresh.write({**FILES, "pyproject.toml": PYPROJECT.replace('"editable"', '"wheel"')}))
    assert (
        verdict(before, gathered(fresh.write({"tests/test_a.py": "#", "src/calc/built.cpython-311-darwin.so": ""})))
        is None
    )
    assert verdict(before, gathered(fresh.write({path: "#"}))) == f"update: {path} changed"


def test_a_committed_file_in_a_folder_named_build_counts(fresh):
    fresh.write({**FILES, "build/kernel.tmpl": "a"}).commit()
    before = gathered(fresh)
    assert verdict(before, gathered(fresh.write({"build/kernel.tmpl": "bb"}))) == "update: build/kernel.tmpl changed"


@pytest.mark.parametrize("how", [{"outputs": ["src/calc/ops.cpython-311-darwin.so"]}, {"copied": ["calc/ops.py"]}])
def test_a_module_that_an_editable_build_compiled_or_copied_is_watched(fresh, how):
    before = gathered(fresh.write({**FILES, "src/calc/ops.py": ""}), **how)
    assert verdict(before, gathered(fresh.write({"src/calc/ops.py": "#"}), **how)) == "update: src/calc/ops.py changed"


@pytest.mark.parametrize(
    ("path", "matters"),
    [
        ("deps/base.txt", True),
        ("local.cfg", True),  # looked for, and ignored by git
        ("bin/another", True),
        ("src/calc/b.json", True),
        ("csrc/kernel.cu", False),
        ("src/calc/model.yaml", False),
        ("written-by-a-test.out", False),
    ],
)
def test_a_build_that_ran_no_program_depends_on_what_it_used_or_would_take_in(fresh, path, matters):
    fresh.write({**FILES, ".gitignore": "local.cfg"}).git("init", "--quiet")
    before = gathered(fresh, seen=COPYING)
    found = verdict(before, gathered(fresh.write({path: "x"}), seen=COPYING))
    assert found == (f"update: {path} changed" if matters else None)


def test_a_package_that_setup_py_imports_counts_by_its_constants_unless_programs_ran(fresh):
    def after(text, seen):
        seen = replace(seen, executed=frozenset(["src/calc/__init__.py"]))
        before = gathered(fresh.write(FILES), seen=seen)
        return bool(verdict(before, gathered(fresh.write({"src/calc/__init__.py": text}), seen=seen)))

    assert [after("def f(): ...", COPYING), after("N = 1", COPYING), after("def f(): ...", COMPILING)] == [
        False,
        True,
        True,
    ]


def test_sources_beside_the_project_count_where_its_build_points_there(fresh):
    fresh.write({"python/setup.py": "sources = ['../core/a.cpp']", "core/a.tpp": "", "core/docs.md": ""}).commit()
    inner = Project(fresh.root / "python")
    before = gathered(inner)
    fresh.write({"core/a.tpp": "//", "core/docs.md": "#"})
    assert verdict(before, gathered(inner)) == "update: ../core/a.tpp changed"


def test_a_version_from_git_follows_tags_and_not_commits(fresh):
    seen = Observation(asked_git=True)
    fresh.write(FILES).commit()
    fresh.git("tag", "v1")
    before = gathered(fresh, seen=seen)
    fresh.commit()
    assert verdict(before, gathered(fresh, seen=seen)) is None
    fresh.git("tag", "v2")
    assert verdict(before, gathered(fresh, seen=seen)) == "update: the latest git tag changed"


def test_a_variable_that_the_build_reads(fresh):
    before = gathered(fresh.write(FILES), read_variables=["USE_CUDA", "PATH"])
    now = gathered(fresh, {"USE_CUDA": "1", "PATH": "/bin", "OTHER": "1"}, read_variables=["USE_CUDA", "PATH"])
    assert verdict(before, now) == "anew: the variable USE_CUDA changed"


def test_a_file_that_setup_py_reads_its_dependencies_from(fresh):
    files = {"setup.py": "open('requirements.txt')", "tox.ini": "[testenv]\ndeps = a", "requirements.txt": "numpy"}
    before = gathered(fresh.write(files))
    assert verdict(before, gathered(fresh.write({"requirements.txt": "numpy  # why"}))) is None
    assert verdict(before, gathered(fresh.write({"requirements.txt": ""}))) == "anew: requirements.txt changed"


def test_sets_that_want_the_newest_versions_last_a_day(fresh):
    fresh.write(FILES)
    expire = ["the day" in gathered(fresh, deps=deps).values for deps in ("default", "latest", "oldest", "nightly")]
    assert expire == [False, True, False, True]
