"""The plan of one run: its id, command, variables and place."""

import os
import posixpath
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import msgspec
from msgspec.structs import replace

from nox_stages import launchers, places
from nox_stages.places.spec import PlaceSpec
from nox_stages.plan import scripts, selection, variables, wanted
from nox_stages.plan.install import InstallPlan, plan_install, slug
from nox_stages.plan.invocation import CiRun
from nox_stages.plan.options import PYTEST_OPTIONS_WITH_VALUE, Options
from nox_stages.plan.run_id import RunId
from nox_stages.project import pytest_config
from nox_stages.project.project import Project
from nox_stages.project.pytest_config import CovOptions
from nox_stages.settings.matrix import Variant
from nox_stages.settings.model import Stage
from nox_stages.settings.settings import Row
from nox_stages.util.errors import StageError
from nox_stages_agent import redact
from nox_stages_agent.protocol.job import FREE_PORT, SEED_VARIABLE, StageFilter, StageTests

# With `preload`, this many seeds in a row have one hash seed, since only a new interpreter can have another.
SEEDS_PER_HASH_SEED = 10


class Devices(msgspec.Struct, frozen=True):
    """The GPUs that a run was given."""

    count: int
    backend: str
    names: tuple[str, ...] = ()
    # Only where `per-test` shares them out:
    labels: tuple[str, ...] = ()  # as the vendor's tool numbers them
    links: tuple[tuple[tuple[int, int], ...], ...] = ()  # a `topology.Table`


class PlanRequest(msgspec.Struct, frozen=True, kw_only=True):
    """All that a plan depends on, apart from the project."""

    variant: Variant
    options: Options
    shell: Mapping[str, str]
    python_tag: str
    seed: int
    ci: CiRun = CiRun()
    # These replace what the settings say. The keys that select tests or name the environment must stay as they are.
    stage: Stage | None = None
    place: PlaceSpec | None = None
    installer: variables.InstallerPatterns = variables.InstallerPatterns()
    # The shell's variables that the project reads, each with a file that does.
    read_by_tests: Mapping[str, str] = {}
    read_by_build: Mapping[str, str] = {}
    no_venv: bool = False
    devices: Devices | None = None
    resource_variables: Mapping[str, str | None] = {}  # None removes a variable
    selection: wanted.Selection = wanted.Selection()
    pins: tuple[str, ...] | None = None
    isolated: bool = False  # in an environment of its own
    script: str | None = None  # plan this one of `commands`


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    request: PlanRequest
    stage: Stage
    run_id: RunId
    world_size: int | None
    backend: str | None
    overrides: list[str]  # what the shell changed
    place: PlaceSpec
    install: InstallPlan
    installer_variables: variables.Variables
    variables: variables.Variables
    left_out: list[str]
    other_secrets: list[str]  # of other stages, which may have left them in files
    shell_secrets: set[str]  # their names; one is passed only where the settings ask for it
    folder: Path  # the project's, or the checkout of its `source`
    args: list[str]  # pytest's arguments, or the whole command
    commands: dict[str, list[str]]  # those of `commands` that are to run; `args` is the first, or the request's
    stage_filter: StageFilter | None
    cov: CovOptions

    @property
    def name(self) -> str:
        return self.request.variant.stage

    @property
    def ranks(self) -> int:
        return (self.world_size or 0) if self.stage.in_lockstep else 0

    @property
    def cwd(self) -> Path:
        return self.folder / self.stage.cwd

    def extensions(self, inside: Callable[[Path], str]) -> dict[str, list[list[str]]]:
        """What goes before and after the value of each list variable. `inside` translates a path for the place."""

        def resolve(entry: str) -> str:
            is_absolute = posixpath.isabs(entry) or os.path.isabs(entry)
            return entry if is_absolute else inside(Path(os.path.normpath(self.folder / os.path.expanduser(entry))))

        return variables.extensions(self.stage, self.variables, resolve)

    def redactor(self) -> redact.Redactor:
        commands = [
            self.args,
            self.stage.launcher_args,
            *self.commands.values(),
            *self.stage.before,
            *self.stage.after,
            self.place.options,
        ]
        on_command_lines = [value for args in commands for value in redact.in_arguments(args)]
        in_variables = variables.hidden_values(self.variables, self.installer_variables)
        return redact.Redactor([*in_variables, *on_command_lines, *self.other_secrets])


def _apply_shell_overrides(stage: Stage, request: PlanRequest) -> tuple[Variant, str, list[str]]:
    """The variant and backend after the shell's overrides, and a note on each override."""
    variant, shell = request.variant, request.shell
    backend: str = stage.backend
    if backend == "auto":
        backend = request.devices.backend if request.devices else "gloo"
    overrides = []
    if variant.world_size and "RANK" not in shell:
        if (size := shell.get("WORLD_SIZE", "").strip()) and not isinstance(stage.world_size, tuple):
            if not (size.isascii() and size.isdigit() and len(size) <= 5 and int(size) >= stage.nodes):
                raise StageError(
                    f"WORLD_SIZE in the shell must be a whole number from {stage.nodes}, not {size!r}. "
                    "Correct or unset it."
                )
            if int(size) != variant.world_size:
                overrides.append(f"WORLD_SIZE={size} from the shell overrides world-size = {variant.world_size}")
                variant = replace(variant, world_size=int(size))
        if shell.get("BACKEND", "") not in ("", backend):
            overrides.append(f'BACKEND={shell["BACKEND"]} from the shell overrides backend = "{stage.backend}"')
            backend = shell["BACKEND"]
    return variant, backend, overrides


def _ignore_option(path: str) -> str:
    return f"--ignore-glob={path}" if "*" in path else f"--ignore={path}"


def _from_cwd(stage: Stage, path: str) -> str:
    """A path or test id of the project's, as pytest must be given it in the stage's `cwd`."""
    file, separator, names = path.partition("::")
    if stage.cwd == "." or os.path.isabs(file) or file.startswith("*"):
        return path
    return Path(os.path.relpath(file, stage.cwd)).as_posix() + separator + names


def _user_args(stage: Stage, folder: Path, args: Sequence[str]) -> list[str]:
    def is_test(previous: str, arg: str) -> bool:
        return (
            previous not in PYTEST_OPTIONS_WITH_VALUE and bool(arg) and os.path.exists(folder / arg.partition("::")[0])
        )

    return [_from_cwd(stage, arg) if is_test(previous, arg) else arg for previous, arg in pairwise(["", *args])]


def _pytest_args(project: Project, row: Row, options: Options, folder: Path) -> tuple[list[str], StageFilter]:
    name, stage, own = row.name, row.stage, selection.own_tests(project, row)
    if own is None:
        raise StageError(
            f"{name} has no tests: there is no tests/{name} folder. Make one, or set `tests`, `marker` "
            f"or `command` in [tool.nox-stages.stages.{name}]."
        )

    def from_cwd(tests: StageTests) -> StageTests:
        return tests._replace(paths=[_from_cwd(stage, path) for path in tests.paths])

    own, given = from_cwd(own), _user_args(stage, folder, options.args)
    args = [*own.paths, *([f"--rootdir={_from_cwd(stage, '.')}"] if stage.source else [])]
    if stage.marker:
        args += ["-m", stage.marker]
    # The plugin leaves out test ids: pytest's --deselect would also take every test whose name has the same prefix.
    args += [_ignore_option(_from_cwd(stage, path)) for path in stage.ignore if "::" not in path]
    if stage.workers and not stage.in_lockstep:
        args += ["-n", str(stage.workers)]
    never = [] if stage.source else [os.path.relpath(path, project.root) for path in selection.never_collected(project)]
    never += [path for path in stage.ignore if "::" in path or "*" not in path]
    others = list(map(from_cwd, selection.claimed_by_others(project, row)))
    addopts = selection.pytest_settings(project, row).addopts
    markers = sorted({selection.marker_of(other.stage, addopts) for other in project.settings.distinct_rows()} - {""})
    chosen = StageFilter(own, others, [_from_cwd(stage, path) for path in never], given, markers)
    return [*args, *stage.pytest_args, *given], chosen


def _install(project: Project, request: PlanRequest, stage: Stage) -> InstallPlan:
    install = plan_install(project, request.variant, request.options.label, existing=request.no_venv)
    if request.isolated:
        install = replace(install, name=f"replay_{request.variant.stage}" if stage.source else "replay")
    if request.pins is not None:
        install = replace(install, pins=request.pins, lock=False, resolution="highest", refresh_daily=False)
    return install


def _default_variables(project: Project, request: PlanRequest, stage: Stage, place: PlaceSpec) -> dict[str, str]:
    caches = project.work_dir / "caches" / request.variant.stage
    # Shards may have different seeds, and must still agree on which parameter of a set is `case0`.
    hash_seed = 0 if request.options.shard or request.selection.from_shard else request.seed
    if project.settings.row(request.variant, request.options.label).stage.preload:
        hash_seed //= SEEDS_PER_HASH_SEED
    defaults = {
        "TORCHINDUCTOR_CACHE_DIR": str(caches / "inductor"),
        "TRITON_CACHE_DIR": str(caches / "triton"),
        # Sets are then in the same order on every rank, in every launch, and when the run is repeated.
        "PYTHONHASHSEED": str(hash_seed % (2**32 - 1) + 1),
    }
    interface = place.loopback_interface
    if stage.in_lockstep and interface and not launchers.of(stage).spans_machines(stage):
        defaults["GLOO_SOCKET_IFNAME"] = interface
    defaults |= launchers.of(stage).default_variables()
    if stage.runs_commands:
        defaults["PYTHONUNBUFFERED"] = "1"  # its output goes to a pipe, and should still appear live
    return defaults


def _reserved_variables(request: PlanRequest, world_size: int | None, backend: str) -> dict[str, str | None]:
    reserved: dict[str, str | None] = {SEED_VARIABLE: str(request.seed), **request.resource_variables}
    if world_size:
        reserved |= {"WORLD_SIZE": str(world_size), "BACKEND": backend}
        reserved |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": FREE_PORT}
    return reserved


def _paths_of_ci_service(request: PlanRequest, place: PlaceSpec) -> set[str]:
    """Its variables that name files of the runner. A container lacks those, and nobody set them for the tests."""
    if place.shares_host_programs:
        return set()
    added = variables.matching(request.shell, request.ci.additions.variables)
    return {name for name, value in added.items() if os.path.isabs(value)}


def make_plan(project: Project, request: PlanRequest) -> Plan:
    name, options, devices = request.variant.stage, request.options, request.devices
    row = project.settings.row(request.variant, options.label)
    stage = request.stage or row.stage
    stage = replace(stage, coverage="off") if options.no_coverage else stage
    stage = replace(stage, preload=()) if options.no_preload else stage
    if stage.runs_commands and options.shard:
        what = "a command, which is one test" if stage.command else "commands, which may depend on each other"
        raise StageError(f"{name} runs {what}. Leave out --stage-shard.")
    variant, backend, overrides = _apply_shell_overrides(stage, request)
    all_devices = devices.count * stage.nodes if devices else None
    size = all_devices if variant.world_size == "devices" else variant.world_size
    if request.script and (own_size := stage.scripts[request.script].world_size) is not None:
        size = own_size or None
        stage = stage if size else replace(stage, launcher=None)
    place = request.place or places.spec_for(stage, on_host=options.host)
    all_stages = [distinct.stage for distinct in project.settings.distinct_rows()]
    shell_secrets = variables.secret_names(all_stages, request.shell)
    never_passed = shell_secrets | _paths_of_ci_service(request, place)
    built = variables.build(
        stage,
        row.written,
        request.shell,
        backend=backend,
        defaults=_default_variables(project, request, stage, place),
        given=dict(options.env),
        reserved=_reserved_variables(request, size, backend),
        read=request.read_by_tests.keys() - never_passed,
    )

    identifier = RunId(
        name, slug(request.python_tag), variant.deps, variant.world_size, options.shard, options.label, variant.matrix
    )
    checkout = project.work_dir / "sources" / (f"{identifier}-apart" if request.isolated else str(identifier))
    folder = checkout if stage.source else project.root
    commands = scripts.chosen(name, stage, options.args, request.selection.only) if stage.commands else {}
    addopts = built.get("PYTEST_ADDOPTS")
    added = pytest_config.split(addopts.value) if addopts else []
    pytest_args = [*selection.pytest_settings(project, row, [*added, *options.args]).addopts, *added]
    if stage.command:
        args, chosen = [*stage.command, *options.args], None
    elif commands:
        args, chosen = commands[request.script or next(iter(commands))], None
    else:
        args, chosen = _pytest_args(project, row, options, folder)
        pytest_args += args
        if addopts and addopts.origin in (
            variables.PASSED,
            variables.INHERITED,
            variables.GIVEN,
        ):  # it can narrow the run too
            chosen = chosen._replace(user_args=[*added, *chosen.user_args])

    return Plan(
        request=request,
        stage=stage,
        run_id=identifier,
        world_size=size,
        backend=backend if size or devices else None,
        overrides=overrides,
        place=place,
        install=_install(project, request, stage),
        installer_variables=variables.for_installer(
            stage, request.shell, request.installer, request.read_by_build.keys() - never_passed
        ),
        variables=built,
        left_out=[name for name in variables.left_out(request.shell, built) if name in built or not place.keeps(name)],
        other_secrets=variables.named_secrets(all_stages, request.shell),
        shell_secrets=shell_secrets,
        folder=folder,
        args=args,
        commands=commands,
        stage_filter=chosen,
        cov=pytest_config.cov_options(pytest_args),
    )


def steps(project: Project, plan: Plan) -> list[Plan]:
    """What runs in turn: a plan for each of `commands`, or else the plan itself."""
    return [make_plan(project, replace(plan.request, script=name)) for name in plan.commands] or [plan]
