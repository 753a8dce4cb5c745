"""In `wheel` mode, keeps the checkout's packages from being imported in place of the installed ones."""

from pathlib import Path

from nox_stages.environments.installer import source_to_install
from nox_stages.environments.interpreter_info import InterpreterInfo
from nox_stages.places.agent_copy import TOOLS
from nox_stages.places.place import Place
from nox_stages.plan.plan import Plan
from nox_stages.project import layout
from nox_stages.project.layout import InstalledProject
from nox_stages.project.project import Project
from nox_stages.util import files

HOOK = TOOLS / "installed_first.py"
# pytest collects a doctest from the checkout's file, and would refuse the module that it then imports from the wheel.
VARIABLES = {"PY_IGNORE_IMPORTMISMATCH": "1"}


def _originals(place: Place, project: Project, installed: InstalledProject) -> list[Path]:
    """The top-level packages and modules in the checkout, without `.py`. A namespace counts as a whole."""
    found = []
    for path in (*layout.in_checkout(project, installed, place.outside), *layout.shipped_tooling(project, installed)):
        above = [folder for folder in path.parents if project.root in folder.parents]
        namespaces = [folder for folder in above if folder.name in installed.names()]
        is_top_level = path.stem in installed.names() or not namespaces
        found.append(path.with_name(path.stem) if is_top_level else namespaces[0])
    found += [project.root / name for name in sorted(installed.names())]  # where an editable build leaves a lone module
    return [path for path in dict.fromkeys(found) if path.name not in ("test", "tests")]


def is_needed(plan: Plan) -> bool:
    return plan.install.settings.mode == "wheel" or source_to_install(plan) is not None


def install(place: Place, plan: Plan, info: InterpreterInfo) -> None:
    projects = info.own_projects(place)
    if checkout := source_to_install(plan):
        projects.append((place.project.at(checkout), info.installed_from(place, checkout)))
    originals: list[str] = []
    for project, installed in projects:
        if installed and not installed.editable:
            originals += map(place.inside, _originals(place, project, installed))
    site = place.outside(info.site)
    assert site, "the environment is in Nox's folder"
    files.write_atomic(site / "_nox_stages_wheel.py", HOOK.read_bytes())
    files.write_atomic(site / "zx_nox_stages_wheel.pth", f"import _nox_stages_wheel as m; m.install({originals!a})\n")
