"""What goes into a run: the facts that `replay` needs, and the digests that say whether anything has changed."""

import hmac
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from nox_stages.environments.context import StageContext
from nox_stages.known_failures.failures import KnownFailures
from nox_stages.plan import variables
from nox_stages.plan.plan import Plan
from nox_stages.project import tree
from nox_stages.project.contents import Scanner
from nox_stages.project.project import Project
from nox_stages.results import durations
from nox_stages.results.record import Inputs
from nox_stages.settings.ci import Ci
from nox_stages.util import files, fingerprint
from nox_stages.util.version import __version__
from nox_stages_agent import system
from nox_stages_agent.protocol.identity import file_of

_NOT_RECORDED = (variables.MACHINE, variables.SHELL, variables.DEFAULT, variables.RESERVED)
# These tell one terminal or allocation from another, and not one result from another.
_OF_THE_SESSION = """
    TERM COLORTERM NO_COLOR *_COLOR PY_COLORS TMPDIR TMP TEMP SSH_AUTH_SOCK SLURM_* PBS_* LSB_* *_PROXY *_proxy
    *_VISIBLE_DEVICES
""".split()
_OF_THE_CI_JOB = "PATH HOME USER USERNAME USERPROFILE COMPUTERNAME".split()
# pytest's options that only choose tests or change what is printed, without and with a value of their own.
_HARMLESS_FLAG = re.compile(
    r"-[xqvsl]+|-[rk].+|--(tb|maxfail|durations|color|capture|pdbcls|deselect|ignore|ignore-glob)=.*"
    r"|--(exitfirst|verbose|quiet|showlocals|lf|ff|sw|pdb|trace)"
)
_HARMLESS_OPTIONS = "-k -m --tb --maxfail --durations --deselect --ignore --ignore-glob".split()
_PACKAGE = "the package "
_OF_THE_CONTEXT = ("Python", "the image", "the GPUs or ranks", "the known failures", "the durations")


def variables_to_record(planned: variables.Variables) -> variables.Variables:
    """The variables that a record keeps. The others describe the machine, or follow from the plan."""
    return {name: variable for name, variable in planned.items() if variable.origin not in _NOT_RECORDED}


def describe(project: Project, plan: Plan, context: StageContext | None = None) -> Inputs:
    request, redactor = plan.request, plan.redactor()
    info = context.environment.info if context else None
    wanted = variables_to_record(plan.variables)
    kept = {
        name: variable.value
        for name, variable in wanted.items()
        if not variable.is_private and redactor.text(variable.value) == variable.value
    }
    return Inputs(
        python=request.variant.python,
        deps=request.variant.deps,
        world_size=plan.world_size,
        variant_world_size=request.variant.world_size,
        matrix=dict(request.variant.matrix),
        backend=plan.backend,
        shard=request.options.shard,
        label=request.options.label,
        seed=request.seed,
        shuffled=plan.stage.random_order,
        host=request.options.host,
        args=tuple(_storable(redactor.text(arg)) for arg in request.options.args),
        variables={_storable(name): _storable(value) for name, value in kept.items()},
        withheld=tuple(_storable(name) for name in wanted if name not in kept),
        python_version=info.version if info else "",
        packages=info.packages if info else {},
        direct_packages=tuple(info.direct) if info else (),
        image=plan.place.image,
        image_id=context.place.image_id if context else None,
        devices=request.devices.names if request.devices else (),
        commit=tree.commit(project.root) or request.ci.commit,
        source_commit=plan.stage.source.rev if plan.stage.source else None,
        system=system.NAME,
    )


def _storable(text: str) -> str:
    """Escape the bytes that the shell allows but that are not valid text."""
    return text.encode(errors="backslashreplace").decode()


def _arguments(plan: Plan) -> list[str]:
    """Without those that cannot change a test's result."""
    if plan.stage.runs_commands:
        return [arg for arg in plan.request.options.args if arg not in plan.commands]
    kept: list[str] = []
    args = iter(plan.request.options.args)
    for arg in args:
        is_test = not kept and os.path.exists(
            plan.folder / file_of(arg)
        )  # after an unknown option, it may be its value
        if arg in _HARMLESS_OPTIONS:
            next(args, None)
        elif not (is_test or _HARMLESS_FLAG.fullmatch(arg)):
            kept.append(arg)
    return kept


def _private_digest(project: Project, plan: Plan, variable: variables.Variable) -> str:
    """It tells nothing without this checkout's key. CI has no lasting key, and new tokens for each job."""
    value = os.fsencode(variable.value)
    if plan.request.ci.number is not None:
        return "set" if variable.secret else files.digest(value)[:6]  # too short to pin a value down
    if not (key := project.work_dir / "secrets.key").is_file():
        files.write_atomic(key, os.urandom(32))
    return hmac.digest(key.read_bytes(), value, "sha256").hex()


def _variables(project: Project, plan: Plan) -> Iterator[tuple[str, str]]:
    in_ci = plan.request.ci.number is not None
    ignored = variables.matching(variables.values(plan.variables), _OF_THE_SESSION + (_OF_THE_CI_JOB if in_ci else []))
    redactor = plan.redactor()
    for name, variable in plan.variables.items():
        is_incidental = name in ignored and variable.origin in (variables.MACHINE, variables.SHELL, variables.BACKENDS)
        if not is_incidental and variable.origin not in (variables.DEFAULT, variables.RESERVED):
            value = _private_digest(project, plan, variable) if variable.is_private else redactor.text(variable.value)
            yield f"the variable {_storable(name)}", value


def _digests(values: Mapping[str, object]) -> dict[str, str]:
    return {name: fingerprint.of_value(value)[:16] for name, value in values.items()}


def digests_of_plan(project: Project, plan: Plan) -> dict[str, str]:
    """Each by what a message calls it."""
    stage = project.settings.row(plan.request.variant, plan.request.options.label).stage
    values: dict[str, object] = {
        "the project or run": [project.name, str(plan.run_id)],
        "the version of nox-stages": __version__,
        "the system": system.NAME,
        "the stage's settings": [replace(stage, ci=Ci()), project.settings.report.source],
        "the commit of its `source`": plan.stage.source and plan.stage.source.rev,
        "the arguments": [*map(plan.redactor().text, _arguments(plan)), plan.request.options.seed],
    }
    return _digests(values | dict(_variables(project, plan)))


def for_evidence(plan: Plan, digests: Mapping[str, str]) -> dict[str, str]:
    """A run with `-s` leaves the other results standing, but its own may differ from those of a run without."""
    capture = [arg for arg in plan.request.options.args if re.fullmatch(r"-[xqvl]*s[xqvsl]*|--capture=.*", arg)]
    return {**digests, **_digests({"pytest's capture of output": capture})}


def is_of_context(name: str) -> bool:
    """Whether it takes a prepared stage to know this digest."""
    return name.startswith(_PACKAGE) or name in _OF_THE_CONTEXT


def _local_packages(context: StageContext, scanner: Scanner) -> Iterator[tuple[str, object]]:
    """A package from a path or a URL can change and keep its version, so it goes by its files."""
    project, info = context.place.project, context.environment.info
    for site in filter(None, map(context.place.outside, reversed(info.package_folders))):
        for origin in site.glob("*.dist-info/direct_url.json"):
            name = canonicalize_name(origin.parent.name.partition("-")[0])
            with suppress(OSError, ValueError):
                rows = [row.rsplit(",", 2) for row in (origin.parent / "RECORD").read_text("utf-8").splitlines()]
                is_own = info.layout is not None and name == info.layout.name
                yield name, _installed_files(rows, is_own=is_own)
    for folder, installed in info.local.items():
        path = context.place.outside(folder)
        if installed.editable and path and not path.resolve().is_relative_to(project.root.resolve()):
            yield f"{installed.name}, in its folder", scanner.digests(_files_beside(path, project.root))


def _installed_files(rows: list[list[str]], *, is_own: bool) -> list[str]:
    """Their hashes. Of the project's own, only what its build made; the rest are copies, and go by their names."""
    hashes = []
    for path, digest, *_ in (row for row in rows if len(row) == 3):
        is_about_the_install = (".dist-info/" in path or path.endswith(".pth")) and not path.endswith(
            "entry_points.txt"
        )
        is_built = path.endswith((".so", ".pyd", ".dll", ".dylib", "entry_points.txt")) or ".so." in path
        if not is_about_the_install and (is_built or not is_own):
            hashes.append(digest)
        elif not is_about_the_install:
            hashes.append(path)
    return sorted(hashes)


def _files_beside(folder: Path, root: Path) -> list[str]:
    """A folder that contains the project, as `-e ..` does, must not change with it."""
    skip = [root.relative_to(folder).as_posix()] if root.is_relative_to(folder) else []
    return [str(folder / name) for name in tree.walk(folder, skip=frozenset(skip))]


def digests_of_context(context: StageContext, known: KnownFailures, scanner: Scanner) -> dict[str, str]:
    plan, info, project = context.plan, context.environment.info, context.place.project
    own_name = (
        info.layout.name if info.layout else project.name
    )  # its version may come from git, and change with each commit
    packages: dict[str, object] = {name: version for name, version in info.packages.items() if name != own_name}
    packages |= _local_packages(context, scanner)
    devices = plan.request.devices
    values: list[object] = [
        [info.version, info.implementation],
        context.place.image_id,
        [devices and [devices.count, devices.names], plan.backend, plan.world_size],
        plan.redactor().text(json.dumps([known.for_agent(), known.labels()])),
        durations.read(project, plan.name) if plan.request.options.shard else None,
    ]
    by_name = dict(zip(_OF_THE_CONTEXT, values, strict=True))
    return _digests(by_name | {_PACKAGE + name: value for name, value in packages.items()})
