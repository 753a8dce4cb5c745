"""Which packages and modules the project installs, and where they are in the checkout."""

import os
from collections.abc import Callable
from pathlib import Path

import msgspec
from packaging.utils import canonicalize_name

from nox_stages.project import tree
from nox_stages.project.project import Project
from nox_stages.util import files

_TOOLING = """
    test tests testing doc docs example examples benchmarks scripts tools ci build setup noxfile conftest
""".split()
_USUAL_ROOTS = ("src", ".", "python", "lib")


class InstalledProject(msgspec.Struct, frozen=True):
    """The project's distribution, as the probe found it in an environment."""

    name: str
    home: str  # its site-packages folder
    modules: list[str]  # the .py files that were copied there
    top_level: list[str]  # only setuptools lists these
    editable: bool = False
    folders: list[str] = []  # that an editable install adds to sys.path
    locations: list[str] = []  # from which `top_level` is imported
    requires: list[str] = []

    def names(self) -> set[str]:
        """The top-level names that it is known to provide."""
        return {*self.top_level, *(module.split("/")[0].removesuffix(".py") for module in self.modules)}


def _importable(folder: Path) -> list[Path]:
    paths = sorted(folder.iterdir()) if folder.is_dir() else []
    return [
        path
        for path in paths
        if path.stem.isidentifier() and (path.suffix == ".py" or (not path.suffix and next(path.rglob("*.py"), None)))
    ]


def _without_tooling(paths: list[Path]) -> list[Path]:
    """Drops nested paths, and the tests and tooling that a careless find_packages() installs too."""
    paths = [path for path in dict.fromkeys(paths) if not any(parent in paths for parent in path.parents)]
    return [path for path in paths if path.stem not in _TOOLING] or paths


def _declared(project: Project) -> list[Path]:
    """Packages that the build backend's settings name."""
    hatch = project.tool("hatch", "build") | project.tool("hatch", "build", "targets", "wheel")
    paths = [path.strip("/") for key in ("packages", "only-include") for path in files.strings(hatch.get(key))]
    paths = paths or [pattern.partition("*")[0].strip("/") for pattern in files.strings(hatch.get("include"))]
    paths += files.strings(project.tool("scikit-build", "wheel").get("packages"))
    paths += files.strings(project.tool("pdm", "build").get("includes"))
    poetry_packages = project.tool("poetry").get("packages")
    for package in map(files.table, poetry_packages if isinstance(poetry_packages, list) else ()):
        if "wheel" in files.strings(package.get("format", "wheel")):
            paths.append(f"{package.get('from', '.')}/{str(package.get('include', '')).partition('*')[0]}")
    names = files.strings(project.tool("flit", "module").get("name"))
    names += files.strings(project.tool("uv", "build-backend").get("module-name"))
    paths += [
        f"{folder}/{name.replace('.', '/')}{ending}"
        for name in names
        for folder in ("src", ".")
        for ending in ("", ".py")
    ]
    found = []
    for path in (project.root / path for path in paths):
        if path.name == "src" and not (path / "__init__.py").exists():
            found += _importable(path)
        elif path != project.root and os.path.exists(path) and _contains_code(path):
            found.append(path)
    return _without_tooling(found)


def _within_checkout(project: Project, paths: list[str], outside: Callable[[str], Path | None]) -> list[Path]:
    return [
        path
        for path in filter(None, map(outside, paths))
        if path.is_relative_to(project.root) and not path.is_relative_to(project.nox_folder)
    ]


def _package_roots(project: Project) -> list[Path]:
    """The folders in which top-level packages may be."""
    named = [
        *files.strings(project.tool("setuptools", "package-dir").get("")),
        *files.strings(project.tool("setuptools", "packages", "find").get("where")),
        *files.strings(project.tool("maturin").get("python-source")),
    ]
    return [project.root / folder for folder in (*named, *_USUAL_ROOTS)]


def _originals(project: Project, installed: InstalledProject, roots: list[Path]) -> list[Path]:
    """The checkout's path of each installed top-level name."""
    renamed = project.tool("setuptools", "package-dir")
    found = [project.root / path for name, path in renamed.items() if name and isinstance(path, str)]
    for name in sorted(installed.names() - renamed.keys()):
        usual = [path for folder in roots for path in (folder / name, folder / f"{name}.py") if _contains_code(path)]
        found += usual[:1] or _search_by_modules(project, name, installed)
    return found


def _contains_code(path: Path) -> bool:
    return path.is_file() if path.suffix == ".py" else any(path.rglob("*.py"))


def _search_by_modules(project: Project, name: str, installed: InstalledProject) -> list[Path]:
    """Finds a package by the modules that it contains, since setup.py can take it from any folder."""
    modules = [module.partition("/")[2] for module in installed.modules if module.startswith(f"{name}/")]
    if not modules and f"{name}.py" not in installed.modules:
        return []
    listing = set(tree.listing(project))
    if modules:
        folders = {os.path.dirname(path) for path in listing} | {os.path.dirname(os.path.dirname(p)) for p in listing}
        shared = {folder: sum(f"{folder}/{module}" in listing for module in modules) for folder in folders}
        found = [folder for folder, count in shared.items() if count * 2 > len(modules)]  # a build may add some
    else:
        found = [path for path in listing if os.path.basename(path) == f"{name}.py"]
    found = [path for path in found if path.split("/")[0] not in _TOOLING]
    found.sort(key=lambda path: (Path(path).stem != name, path.count("/"), path))
    return [project.root / path for path in found[:1]]


def in_checkout(
    project: Project, installed: InstalledProject | None, outside: Callable[[str], Path | None]
) -> list[Path]:
    """The project's top-level packages and modules. `outside` gives the host's name for an environment's path."""
    if declared := _declared(project):
        return declared
    roots = _package_roots(project)
    if installed:
        roots = [*_within_checkout(project, installed.folders, outside), *roots]
        imported = _within_checkout(project, installed.locations, outside) if installed.editable else []
        if found := imported or _originals(project, installed, roots):
            return _without_tooling(found)
    name = installed.name if installed else project.name
    for folder in roots:
        if found := _in_flat_layout(folder, name) if folder == project.root else _importable(folder):
            return _without_tooling(found)
    return []


def shipped_tooling(project: Project, installed: InstalledProject) -> list[Path]:
    """What a wheel has, and `in_checkout` may leave out for its name. pytest takes tests from the checkout."""
    names = installed.names().intersection(_TOOLING) - {"test", "tests"}
    found = (
        root / candidate
        for root in _package_roots(project)
        for name in sorted(names)
        for candidate in (name, f"{name}.py")
    )
    return list(filter(Path.exists, found))


def _in_flat_layout(root: Path, name: str) -> list[Path]:
    """In a flat layout, the package named after the project; failing that, all that are not tooling."""
    paths = [path for path in sorted(root.iterdir()) if path.stem.isidentifier() and path.stem not in _TOOLING]
    code = [path for path in paths if path.suffix == ".py" or (path.is_dir() and next(path.glob("*.py"), None))]
    code = [path for path in code if not path.stem.startswith("test_") and not path.stem.endswith("_test")]
    named = [path for path in paths if canonicalize_name(path.stem) == name and (path.is_dir() or path.suffix == ".py")]
    return named or [path for path in code if (path / "__init__.py").exists()] or code


def in_environment(installed: InstalledProject) -> list[str]:
    """What a wheel put in site-packages. A namespace is shared, so only the project's part of it counts."""
    modules = set(installed.modules)
    tops = []
    for module in sorted(modules):
        parts = module.split("/")
        folders = ("/".join(parts[:depth]) for depth in range(1, len(parts)))
        packages = [folder for folder in folders if f"{folder}/__init__.py" in modules]
        tops.append(packages[0] if packages else "/".join(parts[:-1]) or module)
    return list(dict.fromkeys(tops))
