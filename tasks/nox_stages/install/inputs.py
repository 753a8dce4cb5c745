"""Everything that an environment was built from, so that a change is noticed and can be named."""

import datetime
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatch
from pathlib import Path

import msgspec

from nox_stages import console, files
from nox_stages.plan.needs import InstallPlan
from nox_stages.project.project import Project
from nox_stages.project.tree import walk

# A change to these means building the project again.
_COMPILED = {
    *(
        ".c",
        ".cc",
        ".cpp",
        ".cxx",
        ".h",
        ".hh",
        ".hpp",
        ".hxx",
        ".inl",
        ".inc",
        ".ipp",
        ".tcc",
        ".s",
        ".S",
        ".asm",
        ".m",
        ".mm",
    ),
    *(
        ".cu",
        ".cuh",
        ".hip",
        ".sycl",
        ".cl",
        ".metal",
        ".pyx",
        ".pxd",
        ".pxi",
        ".i",
        ".f",
        ".f90",
        ".F",
        ".F90",
        ".pyf",
    ),
    *(".rs", ".go", ".zig", ".proto", ".cmake", ".in", ".build", ".options", ".bzl", ".bazel"),
}
_BUILD_FILES = {
    "CMakeLists.txt",
    "Makefile",
    "Cargo.toml",
    "Cargo.lock",
    "meson_options.txt",
    "hatch_build.py",
    "pdm_build.py",
    "build.py",
    "VERSION",
    "version.txt",
}
# A change to these may change the dependencies.
_METADATA = ("setup.py", "setup.cfg", "uv.toml", "hatch.toml")
_TOOLS_THAT_NEVER_BUILD = {
    "nox-stages",
    "pytest",
    "coverage",
    "ruff",
    "mypy",
    "black",
    "isort",
    "pyright",
    "pylint",
    "codespell",
    "tox",
    "ty",
}
_NO_EFFECT_ON_RESULT = (
    "UV_CACHE*",
    "UV_NO_CACHE",
    "UV_LINK_MODE",
    "UV_HTTP*",
    "UV_CONCURRENT*",
    "UV_NO_PROGRESS",
    "UV_OFFLINE",
    "UV_RUN*",
    "UV_INTERNAL*",
    "UV_TOOL*",
    "UV_PYTHON*",
    "*_PASSWORD",
    "*_USERNAME",
    "*_TOKEN",
    "UV_NATIVE_TLS",
    "UV_SYSTEM_CERTS",
)
_AFFECTS_RESULT = (
    "UV_*",
    "CC",
    "CXX",
    "*FLAGS",
    "CMAKE_ARGS",
    "SKBUILD_*",
    "*_ARCH_LIST",
    "MPICC",
    "CUDA_HOME",
)
_INCLUDE = re.compile(r"^\s*(?:-r|-c|--requirement|--constraint)[\s=]*(\S+)", re.M)
_LOCAL = re.compile(r"""(?:^\s*(?:-e\s*)?(?=\.{1,2}/|/)|file://(?:\$\{PROJECT_ROOT\}/)?)([^\s;\["']+)""", re.M)

Seen = tuple[int, int, str]  # a file's time, size and digest


class Inputs(msgspec.Struct, frozen=True):
    needs: dict[str, str]  # digests, by what users call them
    sources: dict[str, Seen]


def _digest(value: object) -> str:
    return files.digest(json.dumps(msgspec.to_builtins(value), sort_keys=True).encode())


def _requirement_files(root: Path, names: Iterable[str]) -> Iterator[Path]:
    waiting, seen = [root / name for name in names if name and "://" not in name], set()
    while waiting:
        path = Path(os.path.normpath(waiting.pop()))
        if path not in seen and os.path.isfile(path):
            seen.add(path)
            yield path
            waiting += [path.parent / name for name in _INCLUDE.findall(files.read_text(path, errors="replace"))]


def _local_dependencies(project: Project, texts: Iterable[str]) -> Iterator[Path]:
    paths = [path for text in texts for path in _LOCAL.findall(text)]
    sources = (
        source
        for value in project.tool("uv", "sources").values()
        for source in (value if isinstance(value, list) else [value])
    )
    paths += [path for source in sources for path in files.strings(files.table(source).get("path"))]
    folders = [(project.root / path).resolve() for path in paths]
    folders += [
        member
        for pattern in files.strings(project.tool("uv", "workspace").get("members"))
        for member in project.root.glob(pattern)
    ]
    return (folder for folder in folders if folder != project.root and os.path.exists(folder))


def _listing_digest(path: Path) -> str:
    """Of a file, or of the files in a folder, by time and size."""

    found = [path / name for name in walk(path)] if path.is_dir() else [path]
    return _digest([(str(one), one.stat().st_mtime_ns, one.stat().st_size) for one in found if one.exists()])


def _needs(project: Project, plan: InstallPlan, listing: list[str], env: Mapping[str, str]) -> dict[str, str]:
    root, settings = project.root, plan.settings
    needs = {
        f"install.{key}": _digest(value)
        for key, value in msgspec.to_builtins(settings).items()
        if key not in ("timeout", "verify")
    }
    needs["the test dependencies"] = _digest([plan.tests, plan.tools, plan.pins])
    needs["the dependency set"] = _digest([plan.resolution, plan.prerelease, plan.installs_project])
    needs["the project's location"] = _digest(str(root))
    if plan.refresh_daily:
        needs["the date, and the newest versions are wanted"] = datetime.date.today().isoformat()
    tables = {name: table for name, table in project.pyproject.items() if name != "tool"}
    tables |= {f"tool.{name}": table for name, table in project.tool().items() if name not in _TOOLS_THAT_NEVER_BUILD}
    needs |= {f"[{name}] in pyproject.toml": _digest(table) for name, table in tables.items()}
    for name, value in env.items():
        if any(fnmatch(name, one) for one in _AFFECTS_RESULT) and not any(
            fnmatch(name, one) for one in _NO_EFFECT_ON_RESULT
        ):
            needs[f"the variable {name}"] = _digest(value)

    named = [*plan.tests.requirements, *plan.tests.constraints, *settings.constraints]
    named += [
        path for name in ("UV_CONSTRAINT", "UV_OVERRIDE", "UV_BUILD_CONSTRAINT") for path in env.get(name, "").split()
    ]
    if files.table(project.pyproject, "project").get("dynamic") or "project" not in project.pyproject:
        # The build reads its dependencies from files, and does not say which.
        named += [
            path
            for path in listing
            if path.count("/") <= 1 and "req" in path.lower() and path.endswith((".txt", ".in"))
        ]
    lists = list(_requirement_files(root, named))
    for path in (*lists, *(root / name for name in (*_METADATA, *filter(None, [plan.lock])))):
        if path.is_file():
            needs[os.path.relpath(path, root)] = files.file_digest(path)
    texts = [*(files.read_text(path, errors="replace") for path in lists), *settings.packages, str(tables)]
    links = [
        root / link
        for link in (*settings.find_links, *env.get("UV_FIND_LINKS", "").split(","))
        if link and "://" not in link
    ]
    for path in (*_local_dependencies(project, texts), *links):
        needs[os.path.relpath(path, root)] = _listing_digest(path)
    return needs


def _is_built_from(path: str, listed: set[str]) -> bool:
    stem, suffix = os.path.splitext(path)
    is_cythons_output = suffix in (".c", ".cpp") and f"{stem}.pyx" in listed
    return (suffix in _COMPILED or os.path.basename(path) in _BUILD_FILES) and not is_cythons_output


def _sources(
    project: Project, plan: InstallPlan, listing: list[str], packaged: list[Path], before: dict[str, Seen]
) -> dict[str, Seen]:
    listed = set(listing)
    copied = (
        tuple(os.path.relpath(path, project.root).replace(os.sep, "/") for path in packaged)
        if plan.settings.mode == "wheel"
        else ()
    )
    seen: dict[str, Seen] = {}
    for path in listing:
        is_copied = path in copied or path.startswith(tuple(f"{folder}/" for folder in copied))
        if (is_copied and not path.endswith((".so", ".pyd", ".pyc"))) or _is_built_from(path, listed):
            try:
                found = (project.root / path).stat()
                known = before.get(path)
                unchanged = known is not None and known[:2] == (found.st_ctime_ns, found.st_size)
                seen[path] = (
                    known
                    if known and unchanged
                    else (found.st_ctime_ns, found.st_size, files.file_digest(project.root / path))
                )
            except OSError:  # git still lists a file that was deleted
                continue
        elif re.fullmatch(r"((src|python|lib)/)?\w+/__init__\.py", path) and not path.startswith("test"):
            seen[os.path.dirname(path) + "/"] = (0, 0, "a package")  # some editable installs list them
    return seen


def gather(
    project: Project,
    plan: InstallPlan,
    listing: list[str],
    packaged: list[Path],
    env: Mapping[str, str],
    before: Inputs | None,
) -> Inputs:
    """`packaged` is what a wheel copies. Digests in `before` spare reading files that were not touched."""
    needs = _needs(project, plan, listing, env)
    if plan.python is None and not plan.settings.inherit_packages:
        needs["the Python that runs Nox"] = _digest([sys.base_prefix, sys.version])
    sources = (
        _sources(project, plan, listing, packaged, before.sources if before else {}) if plan.installs_project else {}
    )
    return Inputs(needs, sources)


def changed(before: Mapping[str, object], now: Mapping[str, object]) -> str | None:
    def content(value: object) -> object:
        return value[2] if isinstance(value, tuple) else value

    names = [name for name in {**before, **now} if content(before.get(name)) != content(now.get(name))]
    return f"{console.some(names)} changed" if names else None
