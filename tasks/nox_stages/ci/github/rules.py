"""The limits that GitHub puts on the settings that are written into a workflow."""

import re
from collections.abc import Iterator

from nox_stages.settings.ci import runner_labels
from nox_stages.settings.container import Container
from nox_stages.settings.model import Stage
from nox_stages.settings.rules import Violation
from nox_stages.settings.types import listed

_HOSTED = r"(ubuntu|macos|windows)-(latest|slim|[0-9.]+)(-(arm|intel|large|xlarge|vs[0-9]+))?"


def is_hosted(runner: tuple[str, ...]) -> bool:
    return len(runner) == 1 and re.fullmatch(_HOSTED, runner[0], re.IGNORECASE) is not None


def violations(stage: Stage) -> Iterator[Violation]:
    ci, container = stage.ci, stage.container
    for name, cron in ci.schedules.items():
        from nox_stages.ci.github.cron import cron_error

        if error := cron_error(cron):
            yield f"ci.schedules.{name}", error
    job_container = (
        [container.image or "", *container.options] if ci.in_container and isinstance(container, Container) else []
    )
    in_workflow = {
        "ci.runners": [label for runner in ci.runners for label in runner_labels(runner)],
        "ci.skip-label": [ci.skip_label or ""],
        "ci.require-label": [ci.require_label or ""],
        "ci.fork-label": [ci.fork_label or ""],
        "ci.requirement": [ci.requirement or ""],
        "ci.image": [ci.image or ""],
        "ci.container-options": ci.container_options,
        "ci.gate-runner": runner_labels(ci.gate_runner),
        "ci.directory": [ci.directory],
        "python": listed(stage.python or ()),
        "container": job_container,
    }
    for key, texts in in_workflow.items():
        if any("${{" in text or not text.isprintable() for text in texts):
            yield key, "is written into the workflow as plain text, so it cannot contain ${{ or a line break"
    own_steps = {"setup": ci.setup, "before": ci.before, "after": ci.after}
    for key, steps in (own_steps | {"gate-setup": ci.gate_setup or (), "gate-after": ci.gate_after}).items():
        if any(len(step.keys() & {"run", "uses"}) != 1 for step in steps):
            yield f"ci.{key}", "each step is a table in GitHub's own form, with either `run` or `uses`"
