"""Lists the files that go into a build of the project. An edit to any other file causes no rebuild."""

import fnmatch
import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from nox_stages.project.project import Project
from nox_stages.util import files

EXTENSIONS = (".so", ".pyd")

_COMPILER_INPUT = re.compile(
    r".*\.(c|cc|cpp|cxx|h|hh|hpp|hxx|inl|inc|ipp|tcc|s|asm|m|mm|cu|cuh|hip|sycl|cl|metal|pyx|pxd|pxi|i"
    r"|f|f90|pyf|rs|go|zig|proto|cmake|in|tp|bzl|bazel)",
    re.IGNORECASE,
)
_BUILD_FILES = re.compile(
    r"(.*/)?(CMakeLists\.txt|Makefile|Cargo\.(toml|lock)|meson\.(build|options)|meson_options\.txt"
    r"|(hatch_|pdm_)?build\.py|VERSION|version\.txt)"
)
_NOT_BUILD_INPUT = re.compile(r"docs?/.*|[^/]*req[^/]*\.in|requirements/.*")
METADATA = ("pyproject.toml", "setup.py", "setup.cfg", "hatch.toml")
_TOP_LEVEL = re.compile(r"(?!test)(?:(?:src|python|lib)/)?(\w+/(?=__init__\.py$)|(?!conftest|noxfile)\w+\.py$)")
_IMPORT = re.compile(r"^\s*(?:from|import)\s+(\w+)", re.MULTILINE)
_QUOTED_PATH = re.compile(r"""["']([\w./-]+)["']""")
# setup.py reads these for its description and version, which are not worth a long build.
_DESCRIPTIVE = re.compile(r"\.(md|rst|so|pyd)$|README|LICEN[SC]E|CHANGE|__init__\.py$|(version|about)_*\.py$|^tests?/")


def _is_pure_backend(project: Project) -> bool:
    """Whether the build backend only copies files, and cannot compile any."""
    backend = str(files.table(project.pyproject, "build-system").get("build-backend"))
    hooks = project.tool("hatch", "build", "hooks") | project.tool("hatch", "build", "targets", "wheel", "hooks")
    if backend.startswith("hatchling"):
        return not (hooks.keys() - {"vcs", "version"} or (project.root / "hatch.toml").exists())
    if backend.startswith("poetry"):
        return "build" not in project.tool("poetry")
    return backend.startswith(("flit_core", "uv_build"))


def _compiler_inputs(listing: list[str]) -> Iterator[str]:
    made_by_cython = {path[:-4] + ending for path in listing if path.endswith(".pyx") for ending in (".c", ".cpp")}
    for path in listing:
        is_input = _COMPILER_INPUT.fullmatch(path) or _BUILD_FILES.fullmatch(path)
        if is_input and path not in made_by_cython and not _NOT_BUILD_INPUT.fullmatch(path):
            yield path


def _build_scripts(project: Project, setup_py: str, listing: list[str], packaged: list[str]) -> list[str]:
    """The checkout's modules that setup.py imports, and a build backend of the project's own."""
    names = set(_IMPORT.findall(setup_py))
    tops = [*names, *(f"{name}.py" for name in names)]
    tops += map(os.path.normpath, files.strings(files.table(project.pyproject, "build-system").get("backend-path")))
    # setup.py often imports the package itself, for its version only.
    return [path for path in _under(listing, set(tops) - set(packaged)) if path.endswith(".py")]


def named_by_setup_py(project: Project, listing: list[str]) -> list[str]:
    """Files that setup.py may read or copy, such as a list of dependencies: it quotes every part of their paths."""
    parts = {part for path in _QUOTED_PATH.findall(project.read_setup_py()) for part in path.split("/")}
    named = (path for path in listing if parts.issuperset(path.split("/")) and path not in METADATA)
    return [path for path in named if not _DESCRIPTIVE.search(path) and not is_requirements_file(path)]


def is_requirements_file(path: str) -> bool:
    """Whether a file's name suggests a requirements file. Only its entries are watched, not its comments."""
    return path.count("/") <= 1 and path.endswith((".txt", ".in")) and "req" in path.lower() and path[:3] != "doc"


def _copied_by_backend(project: Project, listing: list[str]) -> list[str]:
    """Scripts and data from outside the packages. Even an editable install has copies of them."""
    hatch = project.tool("hatch", "build") | project.tool("hatch", "build", "targets", "wheel")
    tops = [path for key in ("force-include", "shared-data", "shared-scripts") for path in files.table(hatch, key)]
    tops += files.strings(project.tool("setuptools").get("script-files"))
    tops += [path for paths in project.tool("setuptools", "data-files").values() for path in files.strings(paths)]
    tops += files.strings(project.tool("flit", "external-data").get("directory"))
    setup_cfg = files.read_ini(project.root / "setup.cfg")
    for paths in (setup_cfg.get("options", {}).get("scripts", ""), *setup_cfg.get("options.data_files", {}).values()):
        tops += paths.replace(",", " ").split()
    tops = [*map(posixpath.normpath, tops)]
    patterns = [top.replace("**/", "*") for top in tops if "*" in top]
    return _under(listing, [*tops, *(path for pattern in patterns for path in fnmatch.filter(listing, pattern))])


def _under(listing: list[str], tops: Iterable[str]) -> list[str]:
    prefixes = tuple(f"{top}/" for top in tops)
    return [path for path in listing if f"{path}/".startswith(prefixes) and not path.endswith((*EXTENSIONS, ".pyc"))]


def of_project(
    project: Project, listing: list[str], packaged: list[str], extensions: Iterable[str], *, wheel: bool
) -> list[str]:
    """The project's build inputs. `packaged` are its packages and modules, `extensions` what it last compiled."""
    setup_py = project.read_setup_py()
    found = (
        []
        if _is_pure_backend(project)
        else [*_compiler_inputs(listing), *_build_scripts(project, setup_py, listing, packaged)]
    )
    found += named_by_setup_py(project, listing) + _copied_by_backend(project, listing)
    if not wheel:
        # Cython and mypyc compile plain modules too, and the result is imported in their place.
        return found + [re.sub(r"\.[^/]*$", ".py", path) for path in extensions]
    if packaged:
        return found + _under(listing, packaged)
    return found + [path for path in listing if path.endswith(".py") and not path.startswith("test")]


def top_level(listing: list[str], packaged: list[str]) -> list[str]:
    """The top-level packages and modules. A new one is missing from a wheel, and from some editable installs."""
    parents = {os.path.dirname(path) for path in packaged}
    found = [top[0] for top in filter(None, map(_TOP_LEVEL.match, listing))]
    # A new module beside the tests is far more often a script.
    return [top for top in found if top.endswith("/") or os.path.dirname(top) in parents - {""}]


def of_dependency(listing: list[str], *, editable: bool) -> list[str]:
    """The build inputs of a dependency that is a folder."""
    if editable:
        return [*_compiler_inputs(listing), *METADATA]
    return [path for path in listing if not path.endswith((*EXTENSIONS, ".pyc")) and path[0] != "."]


def extensions_in(root: Path, packaged: list[str]) -> dict[str, int]:
    """The compiled modules in the checkout, with their times. git usually ignores them."""
    paths = [path for top in packaged for path in (root / top).rglob("*")]
    paths += [path for parent in {(root / top).parent for top in packaged} | {root} for path in parent.glob("*")]
    compiled = (path for path in paths if path.name.endswith(EXTENSIONS) and path.is_file())
    return {Path(os.path.relpath(path, root)).as_posix(): path.stat().st_ctime_ns for path in compiled}
