"""The settings that GitLab cannot honour."""

import re
from collections.abc import Iterator

from nox_stages.settings.ci import GROUP_PREFIX, runner_labels
from nox_stages.settings.model import Stage
from nox_stages.settings.rules import Violation, is_written
from nox_stages.util import files

# Keys that `ci.job` may not set, since the gate relies on them, and what to use instead.
_OURS = {
    **dict.fromkeys(("rules", "only", "except", "when"), "`ci.on`, `ci.paths` or a label"),
    "allow_failure": "`ci.allow-failure`",
    **dict.fromkeys(("needs", "dependencies", "stage"), "`ci.needs`"),
    "tags": "`ci.runners`",
    **dict.fromkeys(("script", "before_script", "run"), "`ci.setup`, `ci.before` and `ci.after`"),
    "parallel": "`matrix` or `ci.shards`",
    **dict.fromkeys(("artifacts.paths", "artifacts.when", "artifacts.exclude"), "the stage's `artifacts`"),
    **dict.fromkeys(("extends", "trigger"), "`ci.jobs` for a job of your own"),
}


def violations(stage: Stage) -> Iterator[Violation]:
    ci = stage.ci
    for key, instead in _OURS.items():
        if is_written(ci.job, key):
            yield f"ci.job.{key}", f"is set by nox-stages, and the gate relies on it. Use {instead}."
    if any(name.startswith(("NOX", "CI_")) for name in files.table(ci.job, "variables")):
        yield "ci.job.variables", "cannot set the variables of Nox, nox-stages or GitLab, on which the gate relies"
    for name, job in ci.jobs.items():
        if not job.keys() & {"script", "trigger", "extends"}:
            yield f"ci.jobs.{name}", "must be a job in GitLab's own form, with a `script`"
    unsupported = {
        "paths-ignore": (ci.paths_ignore, "its rules cannot leave paths out. List the others in `ci.paths`."),
        "container-options": (ci.container_options, "a container's options are in the runner's config.toml"),
        "credentials": (ci.credentials, "it logs in to a registry with the CI/CD variable DOCKER_AUTH_CONFIG"),
    }
    for key, (value, reason) in unsupported.items():
        if value:
            yield f"ci.{key}", f"is not supported on GitLab: {reason}"
    for path in ci.cache:
        if re.match(r"[~/$!]|\w:|\.\.", path):
            yield (
                "ci.cache",
                f"GitLab cannot cache {path}. It takes only folders within the project, with no exclusions.",
            )
    if not ci.runners and "linux" not in stage.platforms:
        yield "ci.runners", "GitLab has no default runner for this stage's `platforms`. Name the tag of one."
    tags = {
        "ci.runners": [tag for runner in ci.runners for tag in runner_labels(runner)],
        "ci.gate-runner": runner_labels(ci.gate_runner),
    }
    for key, names in tags.items():
        if any(name.startswith(GROUP_PREFIX) for name in names):
            yield key, "GitLab chooses runners by their tags alone. Name those in place of the group."
        if any(re.search(r"[$,]", name) or not name.isprintable() for name in names):
            yield key, "a tag on GitLab cannot contain $, a comma or a line break"
        if any(name.startswith("saas-windows") for name in names):
            yield key, "GitLab's hosted Windows runners have only PowerShell, and the jobs' scripts need a POSIX shell"
    for key, label in {"skip": ci.skip_label, "require": ci.require_label, "fork": ci.fork_label}.items():
        if label and "," in label:
            yield f"ci.{key}-label", "a label on GitLab cannot contain a comma"
    own_steps = {"setup": ci.setup, "before": ci.before, "after": ci.after}
    for key, steps in (own_steps | {"gate-setup": ci.gate_setup or (), "gate-after": ci.gate_after}).items():
        for step in steps:
            if others := sorted(step.keys() - {"run", "name"}):
                yield f"ci.{key}", f"a step's `{others[0]}` is not supported on GitLab, where a step is only a `run`"
            if not isinstance(step.get("run"), str) or "${{" in step["run"]:
                yield f"ci.{key}", 'on GitLab a step is a line of the script, as in { run = "make" }, with no ${{ }}'
