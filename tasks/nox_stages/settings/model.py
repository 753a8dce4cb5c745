"""A stage's keys, with their types and defaults. docs/settings.md describes them."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from msgspec import Meta

from nox_stages import launchers
from nox_stages.settings.ci import Ci
from nox_stages.settings.container import Container
from nox_stages.settings.install import DepSet, Install
from nox_stages.settings.per_test import PerTest
from nox_stages.settings.types import (
    Argument,
    Arguments,
    Backend,
    Command,
    Count,
    Gigabytes,
    ModuleName,
    NonNegative,
    Percent,
    Seconds,
    Table,
    Text,
    Texts,
    VariableName,
    Variables,
)

if TYPE_CHECKING:
    LauncherName = str
else:
    LauncherName = Literal[launchers.NAMES]


class Needs(Table, frozen=True, kw_only=True):
    programs: Texts = ()
    disk_gb: Gigabytes = 0
    memory_gb: Gigabytes = 0


class Source(Table, frozen=True, kw_only=True):
    git: Text | None = None
    rev: Text | None = None
    branch: Text | None = None  # a plan has its commit as `rev`
    install: bool = False
    submodules: bool | Literal["recursive"] = False


class Script(Table, frozen=True, kw_only=True):
    """The long form of an entry in `commands`."""

    command: Arguments
    world_size: Count | bool | None = None


class Extension(Table, frozen=True, kw_only=True):
    """A value in `env` that builds on the shell's."""

    prepend: Texts = ()
    append: Texts = ()
    default: Argument | None = None


class Stage(Table, frozen=True, kw_only=True):
    tests: Texts | None = None
    marker: Text | None = None
    ignore: Texts = ()
    pytest_args: tuple[Argument, ...] = ()
    command: Arguments | None = None
    commands: dict[Text, Arguments | Script] = {}
    cwd: Text = "."
    source: Source | None = None
    default: bool | None = None
    platforms: tuple[Literal["linux", "macos", "windows"], ...] = ("linux", "macos", "windows")

    python: Text | Command | None = None
    deps: Text | Command = "default"
    install: Install = Install()
    env: dict[VariableName, Argument | Extension] = {}
    pass_env: Texts = ()
    inherit_env: Texts = ()
    container: Container | bool = False
    needs: Needs = Needs()
    before: tuple[Arguments, ...] = ()
    after: tuple[Arguments, ...] = ()
    artifacts: Texts = ()

    workers: NonNegative | Literal["auto", "logical"] = 0
    isolate: Literal["file", "test"] | None = None
    per_test: PerTest = PerTest()
    preload: tuple[ModuleName, ...] = ()
    coverage: Literal["branch", "line", "off"] | None = None
    test_timeout: Seconds = 900
    collect_timeout: Seconds | None = None
    timeout: Seconds = 4 * 3600

    launcher: LauncherName | None = None
    launcher_args: tuple[Argument, ...] = ()
    world_size: Count | bool | Literal["devices"] | Annotated[tuple[Count, ...], Meta(min_length=1)] | None = None
    nodes: Count = 1
    backend: Literal["auto", Backend] = "auto"
    backend_env: dict[Backend, Variables] = {}

    devices: NonNegative | Literal["all"] = 0
    device_wait: Annotated[float, Meta(ge=0, le=10**8)] = 600
    device_max_used: Percent = 10
    require_links: bool = False
    if_unavailable: Literal["fail", "skip"] = "fail"

    retries: Annotated[int, Meta(ge=0, le=100)] = 0
    fail_on_flaky: bool = False
    known_failures: Text | Texts = ()
    min_tests: NonNegative | None = None
    random_order: bool = False
    durations: Text | None = None
    shard_by: Literal["test", "file"] = "test"

    matrix: dict[str, list[Any]] | bool = False  # matrix.py reads it
    ci: Ci = Ci()

    @property
    def collect_limit(self) -> float:
        return self.collect_timeout or max(60.0, self.test_timeout)

    @property
    def runs_commands(self) -> bool:
        """As opposed to pytest."""
        return bool(self.command or self.commands)

    @property
    def scripts(self) -> dict[str, Script]:
        return {
            name: script if isinstance(script, Script) else Script(command=script)
            for name, script in self.commands.items()
        }

    @property
    def plain_env(self) -> dict[str, str]:
        """`env` where the shell sets nothing, without the lists that it extends."""
        values = {name: value if isinstance(value, str) else value.default for name, value in self.env.items()}
        return {name: value for name, value in values.items() if value is not None}

    @property
    def in_lockstep(self) -> bool:
        return self.launcher is not None and launchers.of(self).lockstep


class Report(Table, frozen=True, kw_only=True):
    source: Texts = ()
    fail_under: Percent | None = None
    diff_fail_under: Percent | None = None
    never_ran: Literal["list", "fail"] = "list"
    may_skip: Texts = ()


class RootTable(Stage, frozen=True, kw_only=True):
    """The shape of `[tool.nox-stages]` itself."""

    stages: dict[str, Stage] = {}
    dep_sets: dict[str, DepSet] = {}
    report: Report = Report()
