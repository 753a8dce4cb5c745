"""The table `ci`."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from nox_stages.settings.types import Argument, Command, NonNegative, Table, Text, Texts, Variables, listed

Step = dict[str, Any]


class Checkout(Table, frozen=True, kw_only=True):
    submodules: bool | Literal["recursive"] = False
    depth: NonNegative = 1
    lfs: bool = False


class SystemPackages(Table, frozen=True, kw_only=True):
    linux: Texts = ()
    macos: Texts = ()
    windows: Texts = ()


class Credentials(Table, frozen=True, kw_only=True):
    username: Text
    secret: Text  # the name of the one that holds the password


class RunnerGroup(Table, frozen=True, kw_only=True):
    group: Text
    labels: Text | Texts = ()


Runner = Text | Command | RunnerGroup
GROUP_PREFIX = "group:"


def runner_labels(runner: Runner | None) -> tuple[str, ...]:
    """A runner as a tuple of labels. A group comes first, with `GROUP_PREFIX`."""
    if isinstance(runner, RunnerGroup):
        return (GROUP_PREFIX + runner.group, *listed(runner.labels))
    return listed(runner or ())


class Ci(Table, frozen=True, kw_only=True):
    provider: Text | None = None  # the providers' table validates it
    runners: tuple[Runner, ...] = ()
    shards: Annotated[int, Meta(ge=1, le=256)] = 1
    share_job: Texts = ()
    needs: Texts = ()
    allow_failure: bool = False
    job: dict[Text, Any] = {}  # keys of the service's own
    checkout: Checkout = Checkout()
    on: Texts | None = None
    paths: Texts = ()
    paths_ignore: Texts = ()
    affected: bool | Literal["quick"] = False
    skip_label: Text | None = None
    require_label: Text | None = None
    skip_drafts: bool = False
    forks: bool | None = None
    fork_label: Text | None = None
    env: dict[Text, Variables] = {}  # by event
    system_packages: Texts | SystemPackages = ()
    secrets: Texts = ()
    cache: Texts = ()
    image: Text | None = None
    in_container: bool = False
    container_options: tuple[Argument, ...] = ()
    credentials: Credentials | None = None
    setup: tuple[Step, ...] = ()
    before: tuple[Step, ...] = ()
    after: tuple[Step, ...] = ()
    # These describe the whole workflow, so they are valid only in `[tool.nox-stages]`.
    requirement: Text | None = None
    branch: Text | Command = "main"
    directory: Text = "."
    schedules: dict[str, Text] = {}
    jobs: dict[Text, dict[Text, Any]] = {}  # the project's own, in the service's form
    gate_runner: Runner | None = None
    gate_setup: tuple[Step, ...] | None = None
    gate_after: tuple[Step, ...] = ()

    @property
    def branches(self) -> tuple[str, ...]:
        return listed(self.branch)

    @property
    def default_branch(self) -> str:
        return self.branches[0]

    def packages_for(self, system: str | None) -> tuple[str, ...]:
        """The system packages for one operating system, or with None for any."""
        packages = self.system_packages
        if isinstance(packages, tuple):
            return packages
        return getattr(packages, system) if system else (*packages.linux, *packages.macos, *packages.windows)


WORKFLOW_KEYS = ("requirement", "branch", "directory", "schedules", "jobs", "gate-runner", "gate-setup", "gate-after")
