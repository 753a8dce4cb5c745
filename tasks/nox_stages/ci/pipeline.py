"""A pipeline as plain values, from which a provider renders its file."""

import math
import posixpath
import re
import shlex
from pathlib import Path

import msgspec

from nox_stages.ci.conditions import Conditions, Trigger, triggers_named
from nox_stages.environments import input_files
from nox_stages.plan.install import plan_install
from nox_stages.project.project import Project
from nox_stages.settings.ci import GROUP_PREFIX, Checkout, Ci
from nox_stages.settings.model import Stage
from nox_stages.settings.settings import Row
from nox_stages.util import files

GATE, LISTING = "gate", "ci-jobs"  # the ids of the jobs that run no stage
GATE_MINUTES = 60
_SPARE_MINUTES = 15
_MAX_MINUTES = 5 * 24 * 60
_NEEDS_GIT = re.compile(rb"\bgit\+|\bgit\s*=|setuptools[-_]scm|hatch-vcs")  # a requirement from git, or a version
INSTALL_GIT = (
    "command -v git || { apt-get update && apt-get install --yes --no-install-recommends git ca-certificates; } || "
    "dnf install -y git || yum install -y git || apk add git || zypper --non-interactive install git"
)


def shell_word(text: str) -> str:
    """Quote an argument. Nox's names hold single quotes, which `shlex.quote` would make hard to read."""
    return f'"{text}"' if "'" in text and not set(text) & set('"$`\\!') else shlex.quote(text)


def runs_on(runner: tuple[str, ...]) -> str | list[str] | dict[str, object]:
    """A runner as the settings write it."""
    if runner and runner[0].startswith(GROUP_PREFIX):
        group, *labels = runner
        return {"group": group.removeprefix(GROUP_PREFIX), **({"labels": labels} if labels else {})}
    return runner[0] if len(runner) == 1 else list(runner)


class CiJob(msgspec.Struct, frozen=True, kw_only=True):
    """Runs one or more variants of a stage, or one shard of each, on one runner."""

    id: str
    title: str
    provider: str
    rows: tuple[Row, ...]  # their `ci` tables and containers are equal
    sessions: tuple[str, ...]  # one for each row
    runner: tuple[str, ...]  # its labels; none where the service needs none
    system: str | None  # as far as those tell
    shard: tuple[int, int] | None
    stage_image: str | None  # set if the whole job runs in the stage's container
    conditions: Conditions

    @property
    def name(self) -> str:
        return self.rows[0].name

    @property
    def stage(self) -> Stage:
        return self.rows[0].stage

    @property
    def ci(self) -> Ci:
        return self.stage.ci

    @property
    def label(self) -> str | None:
        return self.rows[0].label

    @property
    def image(self) -> str | None:
        return self.stage_image or self.ci.image

    @property
    def args(self) -> list[str]:
        """What follows `--`."""
        shard = ["--stage-shard", f"{self.shard[0]}/{self.shard[1]}"] if self.shard else []
        label = ["--stage-label", self.label] if self.label else []
        host = ["--stage-host"] if self.stage_image else []
        # For any event but a pull request, both of these run every test.
        selection = {True: ["--stage-affected"], "quick": ["--stage-quick"], False: []}[self.ci.affected]
        return [*host, *shard, *label, *selection]

    @property
    def nox_args(self) -> list[str]:
        return ["-s", *self.sessions, *(["--", *self.args] if self.args else [])]

    @property
    def prepare_args(self) -> list[str]:
        """The call that installs the job's system packages. Empty if it has none."""
        label = ["--stage-label", self.label] if self.label else []
        return ["-s", "ci-prepare", "--", self.sessions[0], *label] if self.ci.packages_for(self.system) else []

    @property
    def minutes(self) -> int:
        """The time limit: longer than the stages' own, so that one that times out still writes its record."""
        stages = [row.stage for row in self.rows]
        seconds = sum(
            stage.timeout + stage.install.timeout + (stage.device_wait if stage.devices else 0) for stage in stages
        )
        return min(math.ceil(seconds / 60) + _SPARE_MINUTES, _MAX_MINUTES)

    def cache_id(self, folders: str) -> str:
        """Equal for the jobs that share these folders. A stage with a `source` shares them with no other."""
        return files.digest(f"{self.name if self.stage.source else ''} {folders}".encode())[:8]

    @property
    def filters_paths(self) -> bool:
        return bool(self.ci.paths or self.ci.paths_ignore)


class Pipeline(msgspec.Struct, frozen=True):
    project: Project
    jobs: list[CiJob]
    repository: Path  # the root of the repository that contains the project
    nox_command: list[str]  # runs the pinned Nox on a runner
    ci: Ci  # for the pipeline as a whole, and its gate

    def environments(self, job: CiJob) -> str:
        """A name for what a job installs. Jobs with the same one share uv's cache, of which a repository holds few."""
        names = {plan_install(self.project, row.variant, row.label, existing=False).name for row in job.rows}
        name = "+".join(sorted(names))
        if job.image or len(name) > 60 or not re.fullmatch(r"[\w.-]+", name, re.ASCII):
            return files.digest(f"{name} {job.image}".encode())[:12]
        return name

    def needs_git(self, job: CiJob) -> bool:
        """Whether a job's image must have git before anything is fetched."""
        # Equal for all jobs with an image, so that the gate can group them without knowing `nox_command`.
        return bool(job.image) and self._uses_git

    @property
    def _uses_git(self) -> bool:
        if any("git+" in arg for arg in self.nox_command):
            return True
        in_images = [job for job in self.jobs if job.image]
        if any(
            job.stage.source or job.ci.checkout.submodules or "git" in job.ci.packages_for("linux") for job in in_images
        ):
            return True
        rows = (row for job in in_images for row in job.rows)
        names = {
            "pyproject.toml",
            *(name for row in rows for name in input_files(self.project, row.variant, row.label)),
        }
        paths = [self.project.root / name for name in names]
        return any(_NEEDS_GIT.search(path.read_bytes()) for path in paths if path.is_file())

    def shares_commit(self, job: CiJob) -> bool:
        """Whether a job must follow `source.branch` to the same commit as other jobs."""
        follows_branch = any(row.stage.source and row.stage.source.branch for row in job.rows)
        return follows_branch and sum(other.name == job.name for other in self.jobs) > 1

    def path(self, *parts: str) -> str:
        """A path of the project, from the root of its repository."""
        return posixpath.normpath(posixpath.join(self.ci.directory, *parts))

    @property
    def triggers(self) -> list[Trigger]:
        """The events that start it. Of tags, only those that some job names."""
        names = ["pull-request", "push", "manual", *self.ci.schedules]
        tags = [trigger for job in self.jobs for trigger in job.conditions.triggers or () if trigger.kind == "tag"]
        return [*(trigger for name in names for trigger in triggers_named(name, self.ci)), *dict.fromkeys(tags)]

    @property
    def gate_checkout(self) -> Checkout:
        """A checkout with all that any job had: the gate reads their measured files, and may build the project."""
        checkouts = [self.ci.checkout, *(job.ci.checkout for job in self.jobs)]
        submodules = max((checkout.submodules for checkout in checkouts), key=[False, True, "recursive"].index)
        depths = [checkout.depth for checkout in checkouts]
        compares = self.project.settings.report.diff_fail_under is not None or any(
            job.filters_paths for job in self.jobs
        )
        depth = 0 if 0 in depths or compares else max(depths)
        return msgspec.structs.replace(self.ci.checkout, submodules=submodules, depth=depth)


class GeneratedFile(msgspec.Struct, frozen=True):
    path: Path
    text: str
