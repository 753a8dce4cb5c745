"""What some build backends need so that each environment gets a working build of its own."""

from nox_stages.project.project import Project
from nox_stages.util import files

# These backends ask for `editables` only during an editable build, which without isolation can fetch nothing.
_NEED_EDITABLES = ("hatchling", "pdm")


def _backend(project: Project) -> str:
    return str(files.table(project.pyproject, "build-system").get("build-backend"))


def builds_on_import(project: Project, *, editable: bool) -> bool:
    """meson-python's editable install runs ninja on import, so its tools and headers must outlast the build."""
    return editable and _backend(project) == "mesonpy"


def requirements(project: Project, *, editable: bool) -> list[str]:
    """For a build without isolation."""
    requires = files.strings(files.table(project.pyproject, "build-system").get("requires", ["setuptools"]))
    if editable and _backend(project).startswith(_NEED_EDITABLES):
        requires.append("editables")
    if builds_on_import(project, editable=editable):
        requires.append("ninja")
    return requires


def config_settings(project: Project, build_folder: str, *, editable: bool) -> list[str]:
    """A build folder in the checkout would be shared, and it remembers the packages that it was configured with."""
    scikit_build = project.tool("scikit-build")
    settings = []
    if builds_on_import(project, editable=editable) or "build-dir" in scikit_build:
        settings.append(f"build-dir={build_folder}")
    if files.table(scikit_build, "editable").get("rebuild"):  # it would need the isolated build's tools
        settings.append("editable.rebuild=false")
    given_to_uv = str([project.tool("uv", "config-settings"), project.tool("uv", "config-settings-package")])
    return [setting for setting in settings if setting.partition("=")[0] not in given_to_uv]
