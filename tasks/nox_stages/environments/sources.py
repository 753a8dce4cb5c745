"""Fingerprints the files that go into the build of a folder: the project's, or a dependency's.

A build depends on what its Python processes were seen to use (observed.py). One that ran another program, or was not
observed, also depends on every file that is not known to be of no concern to a compiler.
"""

import os
import posixpath
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import msgspec

from nox_stages.environments.observed import Observation
from nox_stages.project import file_kinds, syntax, tree
from nox_stages.project.file_kinds import is_compiler_input
from nox_stages.project.project import RESULTS, Project
from nox_stages.util import files, fingerprint
from nox_stages.util.fingerprint import Fingerprint

METADATA = ("pyproject.toml", "setup.py", "setup.cfg", "hatch.toml")
# A compiled module's name says which Python it is for, as in `_c.cpython-312-x86_64-linux-gnu.so`.
PYTHON_TAG = re.compile(r"\.(?:cpython-|cp|pypy)(\d+)[\w-]*\.(?:so|pyd)$")

_IS_THERE = Fingerprint(0, 0, "is there")
_LARGE = 32 * files.MEGABYTE
_PYTHON = (".py", ".pyi", ".ipynb")
_TESTS = re.compile(r"(^|/)(tests?|\w+_tests)/|^(\.\./)*(testing|examples?|benchmarks?)/")
_TOP_TESTS = re.compile(r"(\.\./)*(tests?|\w+_tests|testing|examples?|benchmarks?)/")
_TEST_DATA = re.compile(r"\.(json|jsonl|csv|tsv|txt|ya?ml|xml|np[yz]|pt|pkl|h5|parquet|png|jpe?g|wav|gz|zip)$", re.I)
_BUILD_OUTPUT = re.compile(rf"^(build|dist|target|_skbuild|\.eggs|\.stages-build|{RESULTS})/|\.(o|obj)$")
_OTHER_TOOLS = re.compile(
    r"^(\.\./)*docs?/|(^|/)("
    r"\.(github|gitlab|circleci|buildkite|devcontainer|pixi)/.*"
    r"|\.(git.*|\w*ignore|pre-commit.*|readthedocs.*|clang-.*|editorconfig|flake8|pylintrc|coveragerc.*|python-version)"
    r"|\.?(tox|pytest|mypy|ruff|pixi|mkdocs|codecov|environment.*)\.(ini|toml|ya?ml)|(uv|poetry|pdm|pixi)\.lock"
    r"|uv\.toml|Dockerfile.*|(coverage|junit)\.(xml|json)"
    r")$"
)
_TOP_LEVEL = re.compile(r"(?!test)(?:(?:src|python|lib)/)?(\w+/(?=__init__\.py$)|(?!conftest|noxfile)\w+\.py$)")
_QUOTED_PATH = re.compile(r"""["']([\w./-]+)["']""")
_DESCRIPTIVE = re.compile(r"\.(md|rst|so|pyd)$|README|LICEN[SC]E|CHANGE|__init__\.py$|(version|about)_*\.py$|^tests?/")
_VERSION_LINE = re.compile(rb"^\w*(?:version|major|minor|micro|patch)\w*\s*[:=].*", re.I | re.M)
_BUILD_SCRIPTS = re.compile(r"(^|/)(setup\.py|CMakeLists\.txt|meson\.build|Cargo\.toml|Makefile|\w*build\.(py|rs))$")
_LOOKS_UPWARDS = re.compile(
    r"""(?<!\.)\.\.[/"']|\.parent\.parent|\.parents\[|pardir|dirname\(\s*[\w.]*dirname|workspace\s*=\s*true"""
)


class Build(msgspec.Struct, frozen=True, kw_only=True):
    """A folder, and what is known of its last build. Paths are relative to it."""

    project: Project
    listing: list[str]
    packaged: list[str]  # its packages and modules
    editable: bool
    observation: Observation | None
    copied: Collection[str] = ()  # the modules of which even an editable install has a copy, from site-packages
    outputs: Collection[str] = ()  # what builds have left in the folder


def is_under(path: str, tops: Iterable[str]) -> bool:
    return f"{path}/".startswith(tuple(f"{top}/" for top in tops))


def is_requirements_file(path: str) -> bool:
    """Whether a file's name suggests a requirements file. Only its entries are watched, not its comments."""
    return path.count("/") <= 1 and path.endswith((".txt", ".in")) and "req" in path.lower() and path[:3] != "doc"


def named_by_setup_py(project: Project, listing: list[str]) -> list[str]:
    """Files that setup.py may read, as far as can be told without a build: it quotes every part of their paths."""
    parts = {part for path in _QUOTED_PATH.findall(project.read_setup_py()) for part in path.split("/")}
    named = (path for path in listing if parts.issuperset(path.split("/")))
    return [path for path in named if not _DESCRIPTIVE.search(path) and not is_compiler_input(path)]


def _is_source(path: str) -> bool:
    return not (file_kinds.is_noise(path) or _BUILD_OUTPUT.search(path) or PYTHON_TAG.search(path))


def _is_for_tests(path: str) -> bool:
    """A folder of tests among the sources may also hold what those include."""
    return bool(_TOP_TESTS.match(path) or (_TESTS.search(path) and _TEST_DATA.search(path)))


def _is_package_data(path: str) -> bool:
    return file_kinds.may_be_read(path) and not (PYTHON_TAG.search(path) or path.endswith(".o"))


def _committed_in_build(build: Build) -> set[str]:
    """The listing has nothing of a folder named `build` but what git tracks, and that is no output."""
    return {path for path in build.listing if path.startswith("build/")}


def _used(build: Build) -> set[str]:
    """What the build was seen to use. A description or a list of ignored files is not worth a long build."""
    if build.observation is None:
        return set()
    observed = build.observation.read | build.observation.executed
    used = {*filter(_is_source, observed), *_committed_in_build(build).intersection(observed)}
    unimportant = (".gitignore", ".hgignore", "tox.ini") if build.editable else ("tox.ini",)
    return {path for path in used if not file_kinds.is_document(path) and not path.endswith(unimportant)}


def _around(build: Build) -> list[str]:
    """The rest of the repository, where the build's own files point there, as python/setup.py may to ../csrc."""
    root = build.project.root
    scripts = [path for path in build.listing if _BUILD_SCRIPTS.search(path) and "/" not in path]
    texts = [files.read_text(root / path, errors="replace") for path in scripts if (root / path).is_file()]
    texts += [str(build.project.tool(name)) for name in ("scikit-build", "maturin", "setuptools", "setuptools-rust")]
    text = "\n".join(texts)
    if not _LOOKS_UPWARDS.search(text):
        return []
    top = tree.repository(root)
    if top is None:
        folders = {name for name in re.findall(r"\.\.\W{1,6}(\w[\w-]*)", text) if name != root.name}
        return [f"../{path}" for name in sorted(folders) for path in tree.walk(root.parent, name)]
    if top == root.resolve():
        return []
    names = tree.git(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", ":/") or ""
    return [path for path in names.split("\0") if path.startswith("../")]


def _open_to_programs(build: Build) -> set[str]:
    """Every file that a compiler, or any other program, may have read."""
    listing = [*build.listing, *_around(build)]
    source_folders = {posixpath.dirname(path) for path in listing if is_compiler_input(path)}
    for folder in source_folders:  # git may ignore a header, such as one with the options of this machine
        names = os.listdir(build.project.root / folder) if (build.project.root / folder).is_dir() else []
        listing += [posixpath.join(folder, name) for name in names if is_compiler_input(name)]
    made_by_cython = {path[:-4] + ending for path in listing if path.endswith(".pyx") for ending in (".c", ".cpp")}
    found = set()
    for path in {*filter(_is_source, set(listing) - made_by_cython), *_committed_in_build(build)}:
        if file_kinds.is_document(path) or _OTHER_TOOLS.search(path):
            continue
        folder = posixpath.dirname(path)
        is_beside_sources = bool(folder) and folder in source_folders
        if not path.endswith(_PYTHON):
            counts = is_beside_sources or not _is_for_tests(path)
        else:  # any that the build runs is observed, unless Python is told to ignore its variables
            counts = is_beside_sources and not is_under(path, build.packaged) and not _TESTS.search(path)
        if counts:
            found.add(path)
    return found


def _copied(build: Build) -> set[str]:
    """The files that were, or would now be, copied from the packages."""
    if build.editable:
        endings = tuple(f"/{module}" for module in build.copied)
        # Cython and mypyc compile plain modules too, and the result is imported in their place.
        compiled = {re.sub(r"\.[^/]*$", ".py", path) for path in build.outputs if path.endswith((".so", ".pyd"))}
        return {path for path in build.listing if path in compiled or f"/{path}".endswith(endings)}
    if build.packaged and build.observation:
        return {path for path in build.listing if is_under(path, build.packaged) and _is_package_data(path)}
    modules = {path for path in build.listing if path.endswith(".py") and not path.startswith("test")}
    return modules | {path for path in build.listing if is_under(path, build.packaged) and _is_package_data(path)}


def _may_join(build: Build, used: set[str]) -> set[str]:
    """Files whose mere presence counts, since a pattern or a search for packages would take in a new one."""
    parents = {posixpath.dirname(path) for path in build.packaged} - {""}
    tops = [top[0] for top in filter(None, map(_TOP_LEVEL.match, build.listing))]
    # A new module beside the tests is far more often a script.
    found = {top for top in tops if top.endswith("/") or posixpath.dirname(top) in parents}
    copied_folders = {posixpath.dirname(path) for path in used if not is_under(path, build.packaged)} - {""}
    kinds = {(posixpath.dirname(path), Path(path).suffix) for path in used if not path.endswith(".py")}
    # Its pattern for sources may have matched nothing so far.
    may_start_compiling = "setup.py" in build.listing and not (build.observation and build.observation.ran_programs)
    for path in build.listing:
        is_alike = "/" in path and (posixpath.dirname(path), posixpath.splitext(path)[1]) in kinds
        is_beside_used = is_under(path, copied_folders) and not is_under(path, build.packaged)
        may_be_compiled = may_start_compiling and is_compiler_input(path) and not _TESTS.search(path)
        if (is_alike or is_beside_used or may_be_compiled) and _is_source(path):
            found.add(path)
    return found


def _whole(path: Path) -> str:
    status = path.stat()
    return f"{status.st_size}@{status.st_mtime_ns}" if status.st_size > _LARGE else files.file_digest(path)


def _version_lines(path: Path) -> str:
    return files.digest(b"\n".join(_VERSION_LINE.findall(path.read_bytes())))


def _assignments(path: Path) -> str:
    import ast

    module = syntax.parse(files.read_text(path, errors="replace"))
    statements = [node for node in module.body if isinstance(node, ast.Assign | ast.AnnAssign)] if module else []
    return fingerprint.of_value(list(map(ast.dump, statements)))


def _asked_for_metadata(build: Build, used: set[str]) -> tuple[set[str], set[str]]:
    """The packaged modules that an editable build only read for a version, and those that it ran for constants."""
    seen = build.observation
    if seen is None or not build.editable:
        return set(), set()
    modules = {path for path in used if path.endswith(".py") and is_under(path, build.packaged)}
    top_level = {*build.packaged, *(f"{top}/__init__.py" for top in build.packaged)}
    makes_code = seen.ran_programs or any(is_under(path, build.packaged) for path in filter(_is_source, seen.wrote))
    return (modules & top_level) - seen.executed, set() if makes_code else modules & seen.executed


def fingerprints(build: Build, before: Mapping[str, Fingerprint] | None) -> dict[str, Fingerprint]:
    """By path, without the metadata and requirements files. `before` are the last ones for the same observation."""
    root, seen = build.project.root, build.observation
    used, copied = _used(build), _copied(build)
    for_version, for_constants = _asked_for_metadata(build, used - copied)
    whole = (used - for_version - for_constants) | copied
    if seen is None or seen.ran_programs:
        whole |= _open_to_programs(build)
    found = dict.fromkeys(sorted(_may_join(build, used)), _IS_THERE)
    for paths, digest in ((for_version, _version_lines), (for_constants, _assignments), (whole, _whole)):
        found |= fingerprint.of_files(root, sorted(paths), before=before, digest=digest)
    if seen and seen.asked_git and "version" not in files.table(build.project.pyproject, "project"):
        found["the latest git tag"] = Fingerprint(0, 0, tree.git(root, "describe", "--tags", "--abbrev=0") or "")
    return {path: entry for path, entry in found.items() if path not in build.outputs and path not in METADATA}
