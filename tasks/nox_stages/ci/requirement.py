"""Builds the command with which a runner starts Nox, together with the nox-stages that the project pinned."""

import re
from importlib.metadata import requires, version
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from nox_stages.project.project import Project
from nox_stages.util import console
from nox_stages.util.errors import StageError

_PACKAGE = "nox-stages"
_CREDENTIALS = re.compile(r"(?<!ssh)://[^/\s]*@|://[^/\s]*:[^/\s]*@")  # the user of ssh://git@host is not a secret
_EXAMPLE = '"nox-stages @ git+https://HOST/PATH@COMMIT"'


def _parsed(text: str) -> Requirement | None:
    try:
        return Requirement(text)
    except InvalidRequirement:
        return None


def _is_nox_stages(text: str) -> bool:
    requirement = _parsed(text)
    return requirement is not None and canonicalize_name(requirement.name) == _PACKAGE


def _check_text(text: str, where: str) -> None:
    if _CREDENTIALS.search(text):
        raise StageError(f"{where} contains credentials, which would be written into the workflow. Remove them.")
    if re.search(r"\$\{\{|\$\[\[", text) or not text.isprintable() or text.startswith("-"):  # the services' templates
        raise StageError(f"{where} contains {text!r}, which is not a requirement. Correct it.")


def _path_args(text: str, root: Path, where: str) -> list[str]:
    path = text if text.startswith((".", "/")) else f"./{text}"
    # An absolute path may exist only on the runners.
    if not path.startswith("/") and not (root / path).exists():
        raise StageError(
            f"{where} names the path {text}, which does not exist. Paths are relative to the project's folder."
        )
    # uv would reuse its build of a folder for as long as that folder's pyproject.toml is unchanged.
    return ["--with-editable" if (root / path).is_dir() else "--with", path]


def _nox_stages_args(text: str, root: Path, where: str) -> list[str]:
    _check_text(text, where)
    requirement = _parsed(text)
    if "://" not in text and "@" not in text and (text in (".", "..") or "/" in text or text.endswith(".whl")):
        return _path_args(text, root, where)
    url = requirement.url if requirement else text
    if not url or "://" not in url or (requirement and not _is_nox_stages(text)):
        raise StageError(
            f"{where} must say where nox-stages comes from, as in {_EXAMPLE} or a path. "
            "That name on PyPI is not this project's."
        )
    if url.startswith("git+") and not re.search(r"://[^/]*/.*@", url):
        console.warn(f"{where} names no commit or tag, so runners will install whatever is newest")
    return ["--with", text]


def _is_nox(text: str) -> bool:
    requirement = _parsed(text)
    return requirement is not None and canonicalize_name(requirement.name) == "nox"


def _pinned_nox(script_dependencies: list[str], earlier_text: str) -> str:
    """The noxfile's pin, else the one that the generated file has, else the Nox that is running."""
    for text in filter(_is_nox, script_dependencies):
        if "==" in text or "@" in text:
            return text
    asked = [Requirement(text) for text in (*script_dependencies, *(requires(_PACKAGE) or ())) if _is_nox(text)]
    for candidate in (*re.findall(r"--from nox==(\d+(?:\.\d+)*)\s", earlier_text)[:1], version("nox")):
        if all(requirement.specifier.contains(candidate, prereleases=True) for requirement in asked):
            return f"nox=={candidate}"
    return str(asked[0])


def nox_command(project: Project, script_dependencies: list[str], earlier_text: str) -> list[str]:
    """The `uvx` command that runs Nox. `script_dependencies` come from the noxfile's script metadata."""
    in_script = f"the script metadata of {project.noxfile.name}"
    pinned = next(filter(_is_nox_stages, script_dependencies), None)
    if chosen := project.settings.defaults.ci.requirement:
        args = _nox_stages_args(chosen, project.root, "`ci.requirement`")
    elif pinned:
        args = _nox_stages_args(pinned, project.root, in_script)
    else:
        raise StageError(
            "the runners would not know which nox-stages to install, and that name on PyPI is not this project's. "
            f"Set ci.requirement = {_EXAMPLE} in [tool.nox-stages], or list it in {in_script}."
        )
    for text in script_dependencies:
        if text != "nox" and not _is_nox_stages(text):
            _check_text(text, in_script)
            args += ["--with", text]
    noxfile = [] if project.noxfile.name == "noxfile.py" else ["-f", project.noxfile.name]
    return ["uvx", "--from", _pinned_nox(script_dependencies, earlier_text), *args, "nox", *noxfile]
