"""The rules that types cannot express: keys that contradict each other, and paths that must exist."""

import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PureWindowsPath

from nox_stages import launchers
from nox_stages.settings.install import Sources
from nox_stages.settings.load import TABLE
from nox_stages.settings.model import Extension, Stage
from nox_stages.settings.settings import Settings
from nox_stages.settings.types import listed
from nox_stages.util.errors import StageError, did_you_mean, nearest
from nox_stages_agent.protocol.job import RANK_VARIABLES

Violation = tuple[str, str]  # a key, and what is wrong with it
Rule = Callable[[Stage, dict[str, object]], Iterable[Violation]]  # takes a stage and its own table
_PYTEST_KEYS = ("tests", "marker", "ignore", "pytest-args", "workers", "preload", "random-order", "isolate", "per-test")
_COVERAGE_FILE_VARIABLES = (
    "COVERAGE_FILE",
    "COVERAGE_RCFILE",
    "COVERAGE_PROCESS_START",
    "COVERAGE_PROCESS_CONFIG",
    "COVERAGE_FORCE_CONFIG",
)


def why_reserved(name: str, stage: Stage) -> str | None:
    """Why `env` may not set a variable, if it may not."""
    if name in RANK_VARIABLES:
        instead = {"WORLD_SIZE": "; use the key `world-size`", "BACKEND": "; use the key `backend`"}
        return f"{name} is set by nox-stages{instead.get(name, '')}"
    if name in _COVERAGE_FILE_VARIABLES or name.startswith("NOX_STAGES_"):
        return f"{name} is set by nox-stages"
    if stage.devices:
        from nox_stages.gpus import MASK_VARIABLES

        if name in MASK_VARIABLES:
            return f"`devices` sets {name}; to limit the choice, set it in the shell"
    return None


def check(settings: Settings, root: Path, more_rules: Iterable[Rule]) -> None:
    for row in settings.distinct_rows():
        name, stage, own = row.name, row.stage, row.written
        for violations in (
            _selection(stage, own),
            _commands(stage, own),
            _folders(stage, root),
            _ranks(stage, own),
            _per_test(stage, own),
            _variables(stage),
            _deps(stage, settings),
            *(rule(stage, own) for rule in more_rules),
            missing_relative_paths(_stage_paths(stage), root),
        ):
            for key, message in violations:
                where = f"{TABLE}.stages.{name}" if is_written(own, key) else TABLE
                variant = f", in {settings.session_name(row.variant)}" if settings.distinct_rows(name)[1:] else ""
                raise StageError(f"{where}.{key}{variant}: {message}")
    for name, dep_set in settings.dep_sets.items():
        for key, message in missing_relative_paths(_source_paths(dep_set), root):
            raise StageError(f"{TABLE}.dep-sets.{name}.{key}: {message}")
    for source in settings.report.source:
        if "/" in source and "*" not in source and (reason := why_missing(root, source)):
            raise StageError(f"{TABLE}.report.source: {reason}")


def is_written(own: object, key: str) -> bool:
    for step in key.split(".", 2):
        if not isinstance(own, dict) or step not in own:
            return False
        own = own[step]
    return True


def why_missing(root: Path, path: str) -> str | None:
    """The message for a path that does not exist, with the nearest one that does. None if it exists."""
    if os.path.exists(root / path):
        return None
    found = root
    for step in Path(path).parts[:20]:
        if not os.path.exists(found / step):
            if not (match := nearest(step, os.listdir(found) if os.path.isdir(found) else [])):
                return f"{path} does not exist. Paths are relative to the project's folder."
            found /= match
        else:
            found /= step
    return f"{path} does not exist. Did you mean {Path(os.path.relpath(found, root)).as_posix()}?"


def _selection(stage: Stage, own: dict[str, object]) -> Iterator[Violation]:
    if own.keys() & {"command", "commands"} and stage.runs_commands:
        for key in own.keys() & _PYTEST_KEYS:
            what = "a `command`" if stage.command else "`commands`"
            yield key, f"is for pytest, and this stage runs {what}. Remove one of the two."
    if stage.tests == ():
        yield "tests", "is empty. Name a folder or file, or remove the key."
    if source := stage.source:
        if not source.git or bool(source.rev) == bool(source.branch):
            yield "source", "needs `git`, and either `rev` or `branch`"
        elif source.rev and not re.fullmatch(r"[0-9a-fA-F]{40}|[0-9a-fA-F]{64}", source.rev):
            yield "source", "`rev` must be a full commit id. To follow a branch, use `source.branch`."
    if not stage.platforms:
        yield "platforms", "is empty, so the stage would run nowhere"


def _commands(stage: Stage, own: dict[str, object]) -> Iterator[Violation]:
    if stage.command and stage.commands:
        yield "commands", "cannot be used with `command`. Give that command a name, and move it to `commands`."
    if own.get("commands") == {} and not stage.runs_commands:
        yield "commands", 'is empty. Add one, as in commands.train = ["python", "train.py"], or remove the key.'
    for name, script in stage.scripts.items():
        if not re.fullmatch(r"\w[\w.+=-]{0,99}", name):
            yield f"commands.{name}", "a name must be one word of up to 100 letters, digits and . + = - _"
        size, key = script.world_size, f"commands.{name}.world-size"
        if size is True:
            yield key, "must be a number of ranks, or false for none"
        elif size and stage.launcher is None:
            yield key, 'needs a `launcher` in the stage: one that starts the ranks, or "none" if the command does'
        elif size and stage.in_lockstep and size < stage.nodes:
            yield key, f"counts the ranks of all machines, so it must be at least `nodes` ({stage.nodes})"


def _leaves_its_folder(path: str) -> bool:
    either = PureWindowsPath(path)
    return bool(either.anchor) or ".." in either.parts


def _folders(stage: Stage, root: Path) -> Iterator[Violation]:
    for key, paths in (("cwd", [stage.cwd]), ("artifacts", stage.artifacts)):
        for path in filter(_leaves_its_folder, paths):
            yield key, f"{path} must be relative to the project's folder, and inside it"
    if stage.source or stage.cwd == ".":
        return
    if not (root / stage.cwd).is_dir():
        yield "cwd", why_missing(root, stage.cwd) or f"{stage.cwd} is not a folder"
    for key, path in _stage_paths(stage):
        if not os.path.exists(root / path) and os.path.exists(root / stage.cwd / path):
            yield key, f"paths start from the project's folder, not `cwd`. Write {posixpath.join(stage.cwd, path)}."


def _ranks(stage: Stage, own: dict[str, object]) -> Iterator[Violation]:
    if stage.world_size is True:
        yield "world-size", 'must be a number of ranks, a list of them, "devices" or false'
    if stage.world_size is False and stage.in_lockstep:
        names = launchers.names_where(lambda launcher: not launcher.lockstep, "or")
        yield "world-size", f"false is valid only with launcher = {names}; {stage.launcher} needs a number of ranks"
    if stage.world_size == "devices" and not stage.devices:
        yield "world-size", '"devices" means one rank for each GPU, but the stage has none. Set `devices`.'
    if stage.in_lockstep and own.get("workers"):
        yield "workers", f"every rank runs every test under {stage.launcher}, so xdist cannot split them. Remove it."
    if "launcher-args" in own and stage.launcher_args and not launchers.of(stage).takes_args:
        names = launchers.names_where(lambda launcher: launcher.takes_args)
        yield "launcher-args", f"only the launchers {names} take arguments. Set `launcher`."
    if stage.nodes > 1 and (stage.in_lockstep or "nodes" in own):
        if not launchers.of(stage).multi_node:
            yield (
                "nodes",
                f"only the launchers {launchers.names_where(lambda launcher: launcher.multi_node)} span machines",
            )
        sizes = stage.world_size if isinstance(stage.world_size, tuple) else (stage.world_size,)
        if any(isinstance(size, int) and size < stage.nodes for size in sizes):
            yield "world-size", f"counts the ranks of all machines, so it must be at least `nodes` ({stage.nodes})"
    if stage.launcher:
        yield from launchers.of(stage).violations(stage)


def _per_test(stage: Stage, own: dict[str, object]) -> Iterator[Violation]:
    per_test = stage.per_test
    if stage.runs_commands or not per_test.is_set:
        return
    for key, declaration in (("per-test.devices", per_test.devices), ("per-test.world-size", per_test.world_size)):
        if declaration is None:
            continue
        if not (declaration.marker or declaration.attribute or declaration.parameter) and declaration.default is None:
            yield key, "needs a `marker`, an `attribute`, a `parameter` or a `default`"
        if declaration.argument and not declaration.marker:
            yield f"{key}.argument", "is the keyword of a marker. Set `marker` too."
    if per_test.world_size and per_test.world_size.default == 0:
        yield "per-test.world-size.default", "must be at least 1"
    if is_written(own, "per-test.devices") and not stage.devices and "devices" not in own:
        yield "per-test.devices", 'the stage has no GPUs to give to its tests. Set devices = "all".'
    sizes = {"devices": stage.devices and per_test.devices, "world-size": per_test.world_size}
    scheduling = [
        key for key, value in (sizes | {"parallel": per_test.parallel, "alone": per_test.alone}).items() if value
    ]
    if scheduling and stage.workers and not stage.in_lockstep:
        yield (
            "workers",
            (
                f"cannot be used with `per-test.{scheduling[0]}`, since xdist would hand out the tests. "
                "Set workers = 0. To run tests side by side, use `per-test.parallel`."
            ),
        )
    if any(sizes.values()):
        yield from launchers.of(stage).sizing_violations(stage)


def _variables(stage: Stage) -> Iterator[Violation]:
    tables: dict[str, Iterable[str]] = {
        "env": stage.env,
        **{f"backend-env.{name}": env for name, env in stage.backend_env.items()},
    }
    for key, variables in tables.items():
        for name in variables:
            if reason := why_reserved(name, stage):
                yield f"{key}.{name}", f"{reason}. Remove it here."
    for name, value in stage.env.items():
        if value == Extension():
            yield f"env.{name}", "needs `prepend`, `append` or `default`"


def _deps(stage: Stage, settings: Settings) -> Iterator[Violation]:
    for name in listed(stage.deps):
        if name not in settings.dep_sets:
            hint = did_you_mean(name, settings.dep_sets) or f" Choose from {', '.join(settings.dep_sets)}."
            yield "deps", f'no dependency set is called "{name}".{hint} Or define it under dep-sets.'


def _source_paths(sources: Sources) -> Iterator[tuple[str, str]]:
    for key, paths in (("constraints", sources.constraints), ("find-links", sources.find_links)):
        yield from ((key, path) for path in paths if "://" not in path)


def _stage_paths(stage: Stage) -> list[tuple[str, str]]:
    paths = [(f"install.{key}", path) for key, path in _source_paths(stage.install)]
    paths += [("install.requirements", path) for path in stage.install.requirements or () if "://" not in path]
    paths += [("known-failures", path) for path in listed(stage.known_failures)]
    if not stage.source:
        paths += [("tests", path.partition("::")[0]) for path in stage.tests or ()]
        paths += [("ignore", path.partition("::")[0]) for path in stage.ignore if "*" not in path]
    return paths


def missing_relative_paths(paths: Iterable[tuple[str, str]], root: Path) -> Iterator[Violation]:
    """An absolute path may exist only on the machines that run its stage, so it is checked there."""
    return ((key, message) for key, path in paths if not os.path.isabs(path) and (message := why_missing(root, path)))


def named_paths(settings: Settings, stage: Stage, deps: str) -> list[tuple[str, str]]:
    """The keys of a stage and a dependency set that name a path, each with that path."""
    in_dep_set = [(f"dep-sets.{deps}.{key}", path) for key, path in _source_paths(settings.dep_sets[deps])]
    return [*_stage_paths(stage), *in_dep_set]
