"""The provider for GitHub Actions."""

from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING

from msgspec.structs import replace

from nox_stages.ci.github import rules
from nox_stages.ci.provider import Provider, parse_run_number
from nox_stages.places.spec import JobAdditions
from nox_stages.plan.invocation import CiRun
from nox_stages.settings.model import Stage
from nox_stages.settings.rules import Violation
from nox_stages.util import console
from nox_stages.util.ci_log import CiLog

if TYPE_CHECKING:
    from nox_stages.ci.events import Event
    from nox_stages.ci.pipeline import CiJob, GeneratedFile, Pipeline
    from nox_stages.project.project import Project

_ADDITIONS = JobAdditions(("GITHUB_*", "RUNNER_*", "ACTIONS_*", "INPUT_*"), home="/github/home")
_SYSTEMS = {"ubuntu": "linux", "linux": "linux", "macos": "macos", "windows": "windows"}


def _is_running(env: Mapping[str, str]) -> bool:
    return env.get("GITHUB_ACTIONS") == "true"


class GitHub(Provider):
    key, name = "github", "GitHub"
    default_runners = MappingProxyType(
        {"linux": ("ubuntu-latest",), "macos": ("macos-latest",), "windows": ("windows-latest",)}
    )
    path = ".github/workflows/stages.yml"
    own_files = (".github/workflows", ".github/actions")
    checks_drafts_apart = True  # the gate then has another name

    def check_settings(self, stage: Stage) -> Iterator[Violation]:
        return rules.violations(stage)

    def runner_system(self, label: str) -> str | None:
        return _SYSTEMS.get(label.lower().partition("-")[0])

    def is_hosted(self, runner: tuple[str, ...]) -> bool:
        return rules.is_hosted(runner)

    def pipeline_file(self, pipeline: "Pipeline") -> "GeneratedFile":
        from nox_stages.ci.github.workflow import render

        return render(pipeline, pipeline.repository / self.path)

    def finish(self, pipeline: "Pipeline") -> None:
        from nox_stages.ci.github.actionlint import update_config

        update_config(pipeline)
        console.say('commit it, and make "ci-gate" the one required check')

    def current_run(self, env: Mapping[str, str]) -> CiRun | None:
        number = parse_run_number(env.get("GITHUB_RUN_ID", ""))
        run = CiRun(number=number, commit=env.get("GITHUB_SHA"))
        if _is_running(env):
            return replace(run, additions=_ADDITIONS)
        return None if run == CiRun() else run

    def log(self, env: Mapping[str, str]) -> CiLog | None:
        if not _is_running(env):
            return None
        from nox_stages.ci.github.log import GitHubLog

        return GitHubLog(env)

    def event(self, env: Mapping[str, str]) -> "Event | None":
        if not env.get("GITHUB_EVENT_NAME"):
            return None
        from nox_stages.ci.github.context import read_event

        return read_event(env)

    def file_ids(self, project: "Project", jobs: "list[CiJob]") -> dict[str, str]:
        from nox_stages.ci.github.jobs import groups
        from nox_stages.ci.pipeline import Pipeline

        # Where the repository is and how Nox starts are the same for all jobs, so they do not change the groups.
        pipeline = Pipeline(project, jobs, project.root, ["nox"], project.settings.defaults.ci)
        return {job.id: name for name, group in groups(pipeline).items() for job in group}

    def has_outputs(self, env: Mapping[str, str]) -> bool:
        return bool(env.get("GITHUB_OUTPUT"))

    def publish_jobs(self, env: Mapping[str, str], listing: str, off: list[str], commits: str) -> None:
        from nox_stages.ci.github.context import write_outputs

        write_outputs(env, listing, off, commits)
