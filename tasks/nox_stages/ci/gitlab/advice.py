"""Tells the user what GitLab needs beyond the generated file."""

from nox_stages.ci.gitlab import PATH
from nox_stages.ci.pipeline import Pipeline
from nox_stages.settings.container import Container
from nox_stages.util import console, files


def _has_options(container: Container | bool) -> bool:
    return isinstance(container, Container) and bool(container.options)


def say_what_is_left(pipeline: Pipeline) -> None:
    own = pipeline.repository / ".gitlab-ci.yml"
    if not (own.is_file() and PATH in files.read_text(own, errors="replace")):
        console.warn(f"add this to .gitlab-ci.yml:\n  include:\n    - local: {PATH}")
    for name, cron in pipeline.ci.schedules.items():
        console.say(f'GitLab keeps schedules in its own settings. Create one with the description "{name}" for {cron}')
    for name in dict.fromkeys(
        job.name for job in pipeline.jobs if job.stage_image and _has_options(job.stage.container)
    ):
        console.warn(
            f"the `container.options` of {name} do not reach its job, except `--env`. "
            "Put them in the runner's config.toml."
        )
    for name in dict.fromkeys(job.name for job in pipeline.jobs if job.stage.install.brings_python and not job.image):
        console.warn(f"the jobs of {name} need conda or pixi. Name an image that has it in `ci.image`.")
    console.say('commit it, and turn on "Pipelines must succeed" for merge requests')
