"""Declares the project's runner labels to actionlint, which rejects any that it does not know."""

import re

from nox_stages.ci import generated_files
from nox_stages.ci.pipeline import GeneratedFile, Pipeline
from nox_stages.settings.ci import GROUP_PREFIX, runner_labels

_KNOWN_LABELS = re.compile(r"(ubuntu|macos|windows)-latest|self-hosted|linux|macos|windows|x64|arm|arm64")


def update_config(pipeline: Pipeline) -> None:
    """Write or remove actionlint's configuration, unless the project maintains its own."""
    gate_runner = runner_labels(pipeline.ci.gate_runner)
    labels = {label for job in pipeline.jobs for label in job.runner} | {*gate_runner}
    unknown = sorted(
        label for label in labels if not (_KNOWN_LABELS.fullmatch(label) or label.startswith(GROUP_PREFIX))
    )
    path = pipeline.repository / ".github/actionlint.yaml"
    if path.with_suffix(".yml").exists() or (path.exists() and not generated_files.is_generated(path)):
        return
    if unknown:
        generated_files.write(GeneratedFile(path, generated_files.as_yaml({"self-hosted-runner": {"labels": unknown}})))
    else:
        path.unlink(missing_ok=True)
