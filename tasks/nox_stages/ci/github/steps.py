"""The steps that every job of the workflow has."""

import shlex
from collections.abc import Iterable

from nox_stages.ci.generated_files import without_blanks
from nox_stages.ci.github import pins
from nox_stages.ci.github.expressions import expression
from nox_stages.ci.github.matrix import Node
from nox_stages.ci.pipeline import Pipeline
from nox_stages.settings.ci import Checkout, Step

ALWAYS, UNLESS_CANCELLED, ATTEMPT = map(expression, ("always()", "!cancelled()", "github.run_attempt"))


def action(name: str, inputs: Node, when: str | None = None) -> Node:
    commit = pins.ACTIONS[pins.repository_of(name)].ref
    return without_blanks({"if": when, "uses": f"{name}@{commit}", "with": without_blanks(inputs)})


def checkout(settings: Checkout, *, old_contents: bool = True) -> Node:
    inputs = {
        "persist-credentials": False,
        "submodules": settings.submodules or None,
        "fetch-depth": None if settings.depth == 1 else settings.depth,
        "lfs": settings.lfs or None,
        "filter": None if old_contents else "blob:none",
    }
    return action("actions/checkout", inputs)


def setup_uv(cache_suffix: str) -> Node:
    # With "auto", a self-hosted machine keeps its own cache. Pruning would drop every downloaded wheel, such as torch.
    inputs = {"enable-cache": "auto", "prune-cache": False, "cache-suffix": cache_suffix}
    # The action expects a project's `cache-dir` to be filled, while uvx does not read that setting.
    return action("astral-sh/setup-uv", inputs | {"ignore-nothing-to-cache": True})


def upload(name: str, paths: Iterable[str], when: str, *, is_required: bool) -> Node:
    inputs = {
        "name": name,
        "path": "\n".join(paths),
        "include-hidden-files": True,
        "if-no-files-found": "error" if is_required else None,
    }
    return action("actions/upload-artifact", inputs, when)


def with_pinned_nox(pipeline: Pipeline, step: Step) -> Node:
    """Make a step that calls `nox`, ours or the user's, use the pinned Nox in the project's folder."""
    command = step.get("run")
    if not (isinstance(command, str) and command.startswith("nox ")):
        return step
    folder = step.get("working-directory", None if pipeline.path() == "." else pipeline.path())
    command = shlex.join(pipeline.nox_command) + command.removeprefix("nox")
    return without_blanks(step | {"run": command, "working-directory": folder})
