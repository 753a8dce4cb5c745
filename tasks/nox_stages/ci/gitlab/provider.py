"""The provider for GitLab CI."""

from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING

from nox_stages.ci.gitlab import OWN_FILES, PATH
from nox_stages.ci.provider import Provider, parse_run_number
from nox_stages.places.spec import JobAdditions
from nox_stages.plan.invocation import CiRun
from nox_stages.settings.model import Stage
from nox_stages.settings.rules import Violation
from nox_stages.util.ci_log import CiLog

if TYPE_CHECKING:
    from nox_stages.ci.events import Event
    from nox_stages.ci.pipeline import GeneratedFile, Pipeline

_ADDITIONS = JobAdditions(("CI_*", "GITLAB_*", "FF_*", "DOCKER_AUTH_CONFIG"))
_HOSTED_PREFIX = "saas-"


def _is_running(env: Mapping[str, str]) -> bool:
    return "GITLAB_CI" in env


class GitLab(Provider):
    key, name = "gitlab", "GitLab"
    default_runners = MappingProxyType({"linux": ()})  # any that takes jobs with no tags
    path = PATH
    own_files = OWN_FILES

    def check_settings(self, stage: Stage) -> Iterator[Violation]:
        from nox_stages.ci.gitlab.rules import violations

        return violations(stage)

    def runner_system(self, label: str) -> str | None:
        word = label.lower().removeprefix(_HOSTED_PREFIX).partition("-")[0]
        return word if word in ("linux", "macos", "windows") else None

    def is_hosted(self, runner: tuple[str, ...]) -> bool:
        return all(tag.startswith(_HOSTED_PREFIX) for tag in runner)

    def pipeline_file(self, pipeline: "Pipeline") -> "GeneratedFile":
        from nox_stages.ci.gitlab.pipeline_file import render

        return render(pipeline)

    def finish(self, pipeline: "Pipeline") -> None:
        from nox_stages.ci.gitlab.advice import say_what_is_left

        say_what_is_left(pipeline)

    def current_run(self, env: Mapping[str, str]) -> CiRun | None:
        number = parse_run_number(env.get("CI_PIPELINE_ID", ""))
        if _is_running(env):
            return CiRun(number=number, commit=env.get("CI_COMMIT_SHA"), additions=_ADDITIONS)
        return None if number is None else CiRun(number=number)

    def log(self, env: Mapping[str, str]) -> CiLog | None:
        if not _is_running(env):
            return None
        from nox_stages.ci.gitlab.log import GitLabLog

        return GitLabLog()

    def event(self, env: Mapping[str, str]) -> "Event | None":
        if not env.get("CI_PIPELINE_SOURCE"):
            return None
        from nox_stages.ci.gitlab.context import read_event

        return read_event(env)
