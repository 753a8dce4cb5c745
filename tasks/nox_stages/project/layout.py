"""Which packages and modules the project installs, and where they lie in the checkout."""

import os
from pathlib import Path

import msgspec

from nox_stages import files
from nox_stages.project.project import Project, canonical

_NOT_SHIPPED = {
    "test",
    "tests",
    "testing",
    "doc",
    "docs",
    "example",
    "examples",
    "benchmarks",
    "scripts",
    "tools",
    "ci",
    "build",
    "setup",
    "noxfile",
    "conftest",
}
_USUAL_HOMES = ("src", ".", "python", "lib")


class Installed(msgspec.Struct, frozen=True):
    """The project's distribution, as the probe found it in an environment."""

    name: str
    home: str
    modules: list[str]
    folders: list[str]
    top_level: list[str]


def _importable(folder: Path) -> dict[str, Path]:
    found = {}
    for path in sorted(folder.iterdir()) if folder.is_dir() else ():
        if path.stem.isidentifier() and (path.suffix == ".py" or (not path.suffix and next(path.rglob("*.py"), None))):
            found[path.stem] = path
    return found


def _declared(project: Project) -> list[Path]:
    """Packages that the build backend's settings name."""
    hatch = project.tool("hatch", "build") | project.tool("hatch", "build", "targets", "wheel")
    paths = [path.strip("/") for key in ("packages", "only-include") for path in files.strings(hatch.get(key))]
    paths += files.strings(project.tool("scikit-build", "wheel").get("packages"))
    paths += files.strings(project.tool("pdm", "build").get("includes"))
    for package in project.tool("poetry").get("packages", ()):
        paths.append(os.path.join(files.table(package).get("from", ""), files.table(package).get("include", "")))
    names = files.strings(project.tool("flit", "module").get("name"))
    names += files.strings(project.tool("uv", "build-backend").get("module-name"))
    paths += [
        f"{home}/{name.replace('.', '/')}{ending}" for name in names for home in ("src", ".") for ending in ("", ".py")
    ]
    return [
        project.root / path
        for path in paths
        if os.path.exists(project.root / path) and project.root / path != project.root
    ]


def in_checkout(project: Project, installed: Installed | None, folders: list[Path]) -> list[Path]:
    """The project's top-level packages and modules. `folders` are those that an editable install exposes."""
    if declared := _declared(project):
        return declared
    root = project.root
    setuptools = files.strings(list(project.tool("setuptools", "package-dir").values()))
    renamed = [root / path for name, path in project.tool("setuptools", "package-dir").items() if name]
    homes = dict.fromkeys([*folders, *(root / home for home in [*setuptools, *_USUAL_HOMES])])
    names = set(installed.top_level if installed else ()) | {
        module.split("/")[0].removesuffix(".py") for module in (installed.modules if installed else ())
    }
    if names:
        found = [
            path
            for home in homes
            for name in sorted(names)
            for path in (home / name, home / f"{name}.py")
            if path.exists()
        ]
        if found or renamed:
            return [path for path in [*found, *renamed] if path.stem not in _NOT_SHIPPED] or found
    for home in homes:
        if home != root and (candidates := _importable(home)):
            return list(candidates.values())
        if home == root and (shipped := _beside_the_tests(root, installed.name if installed else project.name)):
            return shipped
    return []


def _beside_the_tests(root: Path, name: str) -> list[Path]:
    """In a flat layout, the package named after the project; failing that, all that are not tooling."""
    paths = [path for path in sorted(root.iterdir()) if path.stem.isidentifier() and path.stem not in _NOT_SHIPPED]
    code = [path for path in paths if path.suffix == ".py" or (path.is_dir() and next(path.glob("*.py"), None))]
    code = [path for path in code if not path.stem.startswith("test_") and not path.stem.endswith("_test")]
    named = [path for path in paths if canonical(path.stem) == name and (path.is_dir() or path.suffix == ".py")]
    return named or [path for path in code if (path / "__init__.py").exists()] or code


def in_environment(installed: Installed) -> list[str]:
    """What a wheel put in site-packages. A namespace is shared, so only the project's part of it counts."""
    modules = set(installed.modules)
    tops = []
    for module in sorted(modules):
        steps = module.split("/")
        folders = ("/".join(steps[:depth]) for depth in range(1, len(steps)))
        tops.append(
            next(
                (folder for folder in folders if f"{folder}/__init__.py" in modules),
                "/".join(steps[:-1]) or module,
            )
        )
    return list(dict.fromkeys(tops))
