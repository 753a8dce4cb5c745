"""Validates the `ci` settings: the rules common to all providers, then the provider's own."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from nox_stages import places
from nox_stages.ci import patterns, providers
from nox_stages.settings.ci import WORKFLOW_KEYS, Ci
from nox_stages.settings.load import TABLE
from nox_stages.settings.model import Stage
from nox_stages.settings.rules import Violation, is_written, why_reserved
from nox_stages.util.errors import did_you_mean


def shareable_axes(stage: Stage) -> list[str]:
    own = (
        [name for name in stage.matrix if name not in ("include", "exclude")] if isinstance(stage.matrix, dict) else []
    )
    return ["python", "deps", "world-size", *(name.replace("_", "-") for name in own)]


def _events(stage: Stage) -> Iterator[Violation]:
    ci = stage.ci
    if not (ci.on or ci.env or ci.schedules):
        return
    from nox_stages.ci.events import NAMED_KINDS, TAG_PREFIX

    events = [*NAMED_KINDS, *ci.schedules]
    for key, name in [*(("ci.on", name) for name in ci.on or ()), *((f"ci.env.{name}", name) for name in ci.env)]:
        if name.startswith(TAG_PREFIX):
            if not re.fullmatch(r"[\w./@+-]+\*{0,2}|\*{1,2}", name.removeprefix(TAG_PREFIX)):
                yield key, f'"{name}" must name a tag, or the start of one and then *, as in "{TAG_PREFIX}v*"'
        elif name not in events:
            hint = did_you_mean(name, events) or f" Choose from {', '.join(events)}, {TAG_PREFIX}PATTERN."
            yield key, f'"{name}" is neither an event nor a name in ci.schedules.{hint}'
    for name in ci.schedules:
        if name in NAMED_KINDS or name.startswith(TAG_PREFIX):
            yield f"ci.schedules.{name}", "is the name of an event. Choose another."
    for name, variables in ci.env.items():
        for variable, value in variables.items():
            if reason := why_reserved(variable, stage):
                yield f"ci.env.{name}", f"{reason}. Remove it here."
            if re.search(r"\$\{\{.*\}\}", value):
                yield f"ci.env.{name}", f"expressions in {variable} are not evaluated. For a secret, use `ci.secrets`."


def _filters(ci: Ci) -> Iterator[Violation]:
    for key, texts in (("ci.branch", ci.branches), ("ci.paths", ci.paths), ("ci.paths-ignore", ci.paths_ignore)):
        for text in texts:
            if reason := patterns.why_invalid(text):
                is_negated = key == "ci.paths" and text.startswith("!")
                yield key, reason + (". To leave paths out, use `ci.paths-ignore`." if is_negated else "")
            if key != "ci.branch" and re.search(r"[^/]\*\*", text):
                yield key, f"in {text!r}, ** must come first or after a slash"
    if "*" in ci.default_branch:
        yield "ci.branch", 'must begin with the name of the default branch, as in ["main", "release/*"]'
    if ci.skip_label and ci.skip_label.lower() == (ci.require_label or "").lower():
        yield "ci.require-label", "is also the `ci.skip-label`, so no pull request would run this stage"


def _names(ci: Ci) -> Iterator[Violation]:
    secrets = {"ci.secrets": ci.secrets, "ci.credentials.secret": [ci.credentials.secret] if ci.credentials else []}
    for key, names in secrets.items():
        if not all(re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) for name in names):
            yield key, "takes the name of a secret, such as HF_TOKEN, and not its value"
    for name in ci.jobs:
        if not re.fullmatch(r"[a-z][a-z0-9_-]{0,39}", name) or name in ("gate", "ci-gate", "ci-jobs", "ci-generate"):
            yield (
                f"ci.jobs.{name}",
                "needs a name that no generated job has, of up to 40 lowercase letters, digits, - and _",
            )
    for package in ci.packages_for(None):
        if not re.fullmatch(r"[a-zA-Z0-9][\w+.:=~@/-]*", package, re.ASCII):
            yield "ci.system-packages", f"{package!r} is not the name of a package"
    for key, steps in (("ci.setup", ci.setup), ("ci.gate-setup", ci.gate_setup or ())):
        if any(str(step.get("run")).startswith("nox ") for step in steps):
            yield key, "runs before Nox is installed. Move the step that calls `nox` to `ci.before`."


def _job(stage: Stage, own: dict[str, object]) -> Iterator[Violation]:
    ci = stage.ci
    for axis in ci.share_job if is_written(own, "ci.share-job") else ():
        if axis.replace("_", "-") not in (axes := shareable_axes(stage)):
            hint = did_you_mean(axis, axes) or f" Choose from {', '.join(axes)}."
            yield "ci.share-job", f'"{axis}" is not an axis along which variants can share a job.{hint}'
    if stage.runs_commands and ci.shards > 1 and is_written(own, "ci.shards"):
        yield "ci.shards", "a `command` is one test, and cannot be split into shards"
    if ci.affected and is_written(own, "ci.affected") and ci.on and "push" not in ci.on:
        yield "ci.affected", 'needs "push" in `ci.on`, since pull requests compare with a run on the default branch'
    if ci.in_container and is_written(own, "ci.in-container") and not places.spec_for(stage).ci_job_image:
        yield "ci.in-container", "needs `container.image`"


def violations(stage: Stage, own: dict[str, object]) -> Iterator[Violation]:
    """Yield each invalid key with the reason. `own` is the stage's table as written."""
    ci = stage.ci
    for key in WORKFLOW_KEYS:
        if is_written(own, f"ci.{key}"):
            yield f"ci.{key}", f"describes the whole workflow. Move it to [{TABLE}]."
    keys = [provider.key for provider in providers.PROVIDERS]
    if ci.provider not in (None, *keys):
        hint = did_you_mean(ci.provider or "", keys) or f" Choose from {', '.join(keys)}, or see `nox -s ci-jobs`."
        yield "ci.provider", f'there is no provider "{ci.provider}".{hint}'
        return
    for found in (_events(stage), _filters(ci), _names(ci), _job(stage, own)):
        yield from found
    if is_written(own, "ci.provider"):  # the gate's keys are for the top-level provider
        stage = replace(stage, ci=replace(ci, gate_runner=None, gate_setup=None, gate_after=(), jobs={}))
    yield from providers.named(ci.provider).check_settings(stage)
