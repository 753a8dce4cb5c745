"""`ci-generate`: writes the workflow, or with `--check` compares it."""

import difflib
import re
from pathlib import Path
from typing import Any

import yaml

from nox_stages import console, files
from nox_stages.call import Call
from nox_stages.ci.jobs import jobs
from nox_stages.ci.requirement import requirements
from nox_stages.ci.workflow import ACTIONS, Workflow
from nox_stages.errors import StageError
from nox_stages.project import tree
from nox_stages.project.project import Project
from nox_stages.settings.model import listed

_HEADER = "# Written by `nox -s ci-generate` from [tool.nox-stages] in pyproject.toml. Change those, not this file.\n"
_KNOWN_TO_ACTIONLINT = re.compile(r"(ubuntu|macos|windows)-latest|self-hosted|linux|macos|windows|x64|arm|arm64")


class _Writer(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)


def _as_yaml(data: dict[str, Any]) -> str:
    text: str = yaml.dump(data, Dumper=_Writer, sort_keys=False, allow_unicode=True, width=10**6)
    for name, (commit, version) in ACTIONS.items():
        text = re.sub(rf"(?m)^([ -]+uses: {name}@{commit})$", rf"\1 # {version}", text)
    return _HEADER + text


def _wanted_files(project: Project) -> dict[Path, str]:
    ci, planned = project.settings.defaults.ci, jobs(project)
    github = Path(project.root, *[".."] * len(Path(ci.directory).parts)).resolve() / ".github"
    if (github.parent / ci.directory).resolve() != project.root.resolve():
        raise StageError(
            "`ci.directory` must be the project's folder within its repository, "
            f"and the project is not in {ci.directory}"
        )
    wanted = {github / "workflows/stages.yml": _as_yaml(Workflow(project, planned, requirements(project)).data())}
    labels = {label for runner in (*(job.runner for job in planned), listed(ci.gate_runner)) for label in runner}
    own = sorted(label for label in labels if not _KNOWN_TO_ACTIONLINT.fullmatch(label))
    linter = github / "actionlint.yaml"
    # actionlint refuses a runner that it has not been told of. A file that the project keeps itself stands.
    if _is_ours(linter) if linter.exists() else own and not linter.with_suffix(".yml").exists():
        wanted[linter] = _as_yaml({"self-hosted-runner": {"labels": own}})
    return wanted


def _is_ours(path: Path) -> bool:
    return path.read_bytes().lstrip(b"\xef\xbb\xbf").startswith(_HEADER[:35].encode())


def _check(path: Path, wanted: str) -> None:
    found, name = files.read_text(path, errors="replace") if path.exists() else "", files.shown(path)
    if found != wanted:
        difference = difflib.unified_diff(
            found.splitlines(), wanted.splitlines(), name, "from the settings", lineterm=""
        )
        console.show("\n".join(difference))
        raise StageError(
            f"{name} is {'out of date' if found else 'missing'}. Run `nox -s ci-generate`, and commit the result."
        )
    console.say(f"{name} is up to date", "good")


def generate(call: Call) -> None:
    project = call.project
    if mistyped := [
        word for word in call.options.words if word != "--check" and word.lstrip("-").lower().startswith("ch")
    ]:
        raise StageError(f"unknown option {mistyped[0]}. Did you mean --check?")
    wanted = _wanted_files(project)
    if "--check" in call.options.words:
        _check(*next(iter(wanted.items())))
        return
    for path, text in wanted.items():
        if path.exists() and not _is_ours(path):
            kept = next(
                kept for number in range(1, 1000) if not (kept := path.with_name(f"{path.name}.{number}.bak")).exists()
            )
            path.rename(kept)
            console.warn(f"{files.shown(path)} was not generated, so it is kept as {kept.name}")
        files.write_whole(path, text)
        console.say(f"wrote {files.shown(path)}", "good")
    inner = (tree.git(project.root, "rev-parse", "--show-prefix") or "").strip().rstrip("/")
    if inner and project.settings.defaults.ci.directory == ".":
        console.warn(
            f'GitHub reads workflows only at the top of a repository. To write it there, set ci.directory = "{inner}".'
        )
    console.say('commit it, and make "ci-gate" the one required check')
