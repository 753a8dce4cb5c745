"""What a runner installs: Nox, with the nox-stages that the project pinned."""

import re
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from nox_stages import console, files, secrets
from nox_stages.errors import StageError
from nox_stages.project.project import Project, canonical

_SCRIPT_METADATA = re.compile(r"(?m)^# /// script\n((?:#(?: .*)?\n)+?)# ///$")
_EXAMPLE = '"nox-stages @ git+https://HOST/PATH@COMMIT"'


def _script_dependencies(noxfile: Path) -> list[str]:
    block = _SCRIPT_METADATA.search(files.read_text(noxfile, errors="replace"))
    text = "".join(line[2:] or "\n" for line in block[1].splitlines(keepends=True)) if block else ""
    return files.strings(files.parse_toml(text, f"the script metadata of {noxfile.name}").get("dependencies"))


def _name(text: str) -> str | None:
    try:
        return canonical(Requirement(text).name)
    except InvalidRequirement:
        return None


def _check(ours: str, where: str) -> None:
    is_path = ours.startswith((".", "/"))
    url = ours if is_path or _name(ours) is None else Requirement(ours).url
    if not url or not (is_path or "://" in url) or _name(ours) not in (None, "nox-stages"):
        raise StageError(
            f"{where} must say where nox-stages comes from, as in {_EXAMPLE} or a path. The name on PyPI is not ours."
        )
    if secrets.Redactor().text(url) != url and not re.search(r"ssh://[\w.-]+@", url):
        raise StageError(f"{where} holds a login, which would be written into the workflow. Remove it.")
    if url.startswith("git+") and not re.search(r"://[^/]*/.*@", url):
        console.warn(f"{where} names no commit or tag, so runners will install whatever is newest")


def requirements(project: Project) -> list[str]:
    listed = _script_dependencies(project.noxfile)
    pinned = [text for text in listed if _name(text) == "nox-stages"]
    chosen = project.settings.defaults.ci.requirement
    if not chosen and not pinned:
        raise StageError(
            "the runners would not know which nox-stages to install, and the name on PyPI is not ours. "
            f"Set ci.requirement = {_EXAMPLE} "
            f"in [tool.nox-stages], or list it in the script metadata of {project.noxfile.name}."
        )
    ours = chosen or pinned[0]
    _check(ours, "`ci.requirement`" if chosen else f"the script metadata of {project.noxfile.name}")
    return [ours, *(text for text in listed if text not in pinned and text != "nox")]
