"""The limits that GitHub puts on the settings that are written into a workflow."""

import re
from collections.abc import Iterator

from nox_stages.settings.ci import runner_labels
from nox_stages.settings.container import Container
from nox_stages.settings.model import Stage
from nox_stages.settings.rules import Violation, is_written
from nox_stages.settings.types import listed
from nox_stages.util import files

_HOSTED = r"(ubuntu|macos|windows)-(latest|slim|[0-9.]+)(-(arm|intel|large|xlarge|vs[0-9]+))?"
# Keys that `ci.job` may not set, since the gate relies on them, and what to use instead.
_OURS = {
    "if": "`ci.on`, `ci.paths` or a label",
    "continue-on-error": "`ci.allow-failure`",
    "needs": "`ci.needs`",
    "runs-on": "`ci.runners`",
    "steps": "`ci.before` and `ci.after`",
    "strategy.matrix": "`matrix`",
    "name": "the stage's name",
    **dict.fromkeys(("uses", "with", "secrets"), "`ci.jobs` for a job of your own"),
}


def is_hosted(runner: tuple[str, ...]) -> bool:
    return len(runner) == 1 and re.fullmatch(_HOSTED, runner[0], re.IGNORECASE) is not None


def violations(stage: Stage) -> Iterator[Violation]:
    ci, container = stage.ci, stage.container
    for key, instead in _OURS.items():
        if is_written(ci.job, key):
            yield f"ci.job.{key}", f"is set by nox-stages, and the gate relies on it. Use {instead}."
    for key in ("strategy", "env"):
        if not isinstance(ci.job.get(key, {}), dict):
            yield f"ci.job.{key}", "must be a table"
    if any(name.startswith(("NOX", "GITHUB_")) for name in files.table(ci.job, "env")):
        yield "ci.job.env", "cannot set the variables of Nox, nox-stages or GitHub, on which the gate relies"
    for name, job in ci.jobs.items():
        if not job.keys() & {"steps", "uses"}:
            yield f"ci.jobs.{name}", "must be a job in GitHub's own form, with `steps` or `uses`"
        if "ci-gate" in str(job.get("name")):
            yield (
                f"ci.jobs.{name}",
                "has the gate's name, so it could satisfy the required check in the gate's place. Rename it.",
            )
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
            yield f"ci.{key}", "each step must be a table in GitHub's own form, with either `run` or `uses`"
