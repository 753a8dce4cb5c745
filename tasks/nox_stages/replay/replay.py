"""`replay`. A record is data from elsewhere: it chooses values, and never what program runs."""

import os
import re
import shlex
import sys
from pathlib import Path

from msgspec.structs import replace

from nox_stages import console
from nox_stages.call import Call
from nox_stages.errors import Skipped, StageError, nearest
from nox_stages.options import Options
from nox_stages.places.engine import find_engine
from nox_stages.plan import variables
from nox_stages.plan.matrix import Cell, cells
from nox_stages.plan.plan import Plan, make_plan
from nox_stages.project import tree
from nox_stages.project.project import Project
from nox_stages.replay import recorded
from nox_stages.run import store
from nox_stages.run.record import RED, Inputs, Run
from nox_stages.run.stage import conclude, plan_here, run_stage
from nox_stages.settings.model import Container, Stage
from nox_stages.settings.rules import why_owned
from nox_stages_agent import system

# Variables by which a record could make something load or run, or move what is written.
_NAMES_CODE = (
    *variables.OF_THE_MACHINE,
    *[
        "PYTHON*",
        "PYTEST_*",
        "COVERAGE_*",
        "LD_*",
        "DYLD_*",
        "*PATH",
        "*_ENV",
        "ENV",
        "BASH*",
        "SHELLOPTS",
        "IFS",
        "PS4",
        "GIT_*",
        "UV_*",
        "PIP_*",
        "*_PROXY",
        "*_proxy",
    ],
    *[
        "PERL*",
        "RUBY*",
        "NODE_*",
        "JAVA_*",
        "*_JAVA_*",
        "GLIBC_*",
        "OPENSSL_*",
        "EDITOR",
        "VISUAL",
        "*PAGER",
        "BROWSER",
        "*_HOME",
        "*_DIR",
        "*_FILE",
    ],
    *[
        "*PLUGIN*",
        "*_EXEC*",
        "*_AGENT*",
        "*_agent*",
        "*LAUNCHER*",
        "*BOOTSTRAP*",
        "*INJECTION*",
        "*_LIB",
        "*_LIBS",
        "*LIBRARIES",
        "*_MCA_*",
        "*HOST*",
    ],
)
_ONLY_TUNES = (
    "PYTHONHASHSEED",
    "PYTHONUNBUFFERED",
    "PYTHONFAULTHANDLER",
    "PYTHONUTF8",
    "PYTHONOPTIMIZE",
    "PYTHONDEVMODE",
)


class Replanner:
    """Plans from a record, and lists what it cannot match."""

    def __init__(self, call: Call, run: Run) -> None:
        self._call, self._run, self._then = call, run, run.inputs
        stages = call.project.settings.stages
        if run.stage not in stages:
            raise StageError(
                f"the run is of the stage {run.stage!r}, "
                f"which this checkout lacks (it has {nearest(run.stage, stages)}). Check out the run's commit."
            )
        self._stage = stages[run.stage]
        self.unmatched: list[str] = []

    def _cell(self) -> Cell:
        then, usual = self._then, cells(self._run.stage, self._stage)[0]
        python = usual.python
        if version := re.fullmatch(r"(3\.\d{1,3})\.\d+\w*", then.python_version, re.ASCII):
            if then.python in (cell.python for cell in cells(self._run.stage, self._stage)) and (
                then.python or then.image_id
            ):
                python = then.python
            else:
                python = None if version[1] == "{}.{}".format(*sys.version_info) else version[1]
        deps = then.deps if then.deps in self._call.project.settings.dep_sets else usual.deps
        size = (
            then.world_size
            if usual.world_size and then.world_size and 0 < then.world_size <= 4096
            else usual.world_size
        )
        return Cell(self._run.stage, python, deps, "devices" if usual.world_size == "devices" else size)

    def _container(self) -> Container | bool:
        """The recorded image, if it is here or is another tag of the one in the settings."""
        container, then = self._stage.container, self._then
        if not isinstance(container, Container) or container.name or self._on_host():
            return container
        if (
            then.image_id
            and re.fullmatch(r"[0-9a-f]{64}", then.image_id)
            and find_engine(container).inspect("image", then.image_id)
        ):
            return replace(container, image=then.image_id, build=None)
        if (
            then.image
            and container.image
            and _repository(then.image) == _repository(container.image)
            and not then.image.startswith("-")
        ):
            container = replace(container, image=then.image)
        if then.image_id:
            self.unmatched.append(
                f"image: {then.image or 'one built there'} with id {then.image_id[:12]} is not here; "
                f"{container.image or container.build} stands in"
            )
        return container

    def _on_host(self) -> bool:
        """A CI job inside the image passes --stage-host, and here the image takes that job's place."""
        return self._call.options.host or (self._then.host and not self._stage.ci.in_container)

    def _variables(self, here: Plan) -> list[tuple[str, str]]:
        from nox_stages.gpus import MASK_VARIABLES

        differing = {
            name: value
            for name, value in self._then.variables.items()
            if name not in here.variables or here.variables[name].value != value
        }
        risky = variables.matching(differing, _NAMES_CODE).keys() - _ONLY_TUNES
        risky |= {
            name
            for name, value in differing.items()
            if not re.fullmatch(r"\w+", name) or "\0" in value or value.startswith("() {")
        }
        if risky:
            given = " ".join(f"--stage-env {shlex.quote(f'{name}={differing[name]}')}" for name in sorted(risky))
            self.unmatched.append(
                f"variables that can name code or paths are not taken from a record. If you trust it, add: {given}"
            )
        if masks := differing.keys() & MASK_VARIABLES:
            self.unmatched.append(f"GPUs: {', '.join(sorted(masks))} named devices of that machine")
        for name in self._then.withheld:
            state = "this shell's or checkout's is used" if name in here.variables else "it is not set here"
            self.unmatched.append(f"secret: the value of {name} was not recorded, and {state}")
        return [
            (name, value)
            for name, value in differing.items()
            if name not in risky | masks and not why_owned(name, self._stage)
        ]

    def _tests(self) -> tuple[str, ...] | None:
        tests = self._run.tests
        if self._call.options.failed:
            tests = tuple(
                test for test in tests if test.outcome in RED or (test.outcome == "flaky" and self._run.fail_on_flaky)
            )
            if not tests and self._run.status != "failed":
                raise Skipped("no test of that run failed or was left out")
        return None if self._stage.command or not tests else tuple(test.id for test in tests)

    def _pins(self) -> tuple[str, ...]:
        packages = {
            name: version for name, version in self._then.packages.items() if name not in self._then.direct_packages
        }
        pins = (f"{name}=={version}" for name, version in sorted(packages.items()))
        return tuple(pin for pin in pins if re.fullmatch(r"[a-z0-9][a-z0-9-]*==\d[\w.!+-]*", pin, re.ASCII))

    def _note_circumstances(self) -> None:
        then, commit = self._then, tree.commit(self._call.project.root)
        if then.commit != commit:
            self.unmatched.append(
                f"commit: the run was of {then.commit or 'no known commit'}, and this checkout is at {commit or 'none'}"
            )
        if then.system != system.NAME:
            self.unmatched.append(f"system: the run was on {then.system}")
        if then.devices and (ours := _gpu_names()) != set(then.devices):
            self.unmatched.append(
                f"GPUs: the run had {', '.join(then.devices)}; this machine has {', '.join(sorted(ours)) or 'none'}"
            )
        if then.words:
            self.unmatched.append(
                f"arguments are not taken from a record. If you trust them, add: {shlex.join(then.words)}"
            )

    def plan(self, words: tuple[str, ...]) -> tuple[Project, Plan]:
        call, then, settings = self._call, self._then, self._call.project.settings
        self._note_circumstances()
        # The recorded tests are in the order in which they were planned, so nothing is shuffled or sharded again.
        stage: Stage = replace(self._stage, container=self._container(), random_order=False)
        project = replace(call.project, settings=replace(settings, stages=settings.stages | {self._run.stage: stage}))
        seed = abs(then.seed) if call.options.seed is None else call.options.seed
        options = Options(words=words, label=call.options.label or then.label, seed=seed, host=self._on_host())
        here = plan_here(replace(call, project=project, options=options), self._cell())
        shell = {
            name: value for name, value in here.request.shell.items() if name not in ("WORLD_SIZE", "BACKEND", "RANK")
        }
        if then.backend and then.backend.isalnum() and not then.devices:
            shell["BACKEND"] = then.backend
        options = replace(options, env=(*self._variables(here), *call.options.env))
        pins = self._pins() if then.packages else None
        return project, make_plan(
            project,
            replace(here.request, options=options, shell=shell, only=self._tests(), pins=pins, apart=True),
        )


def _repository(image: str) -> str:
    return re.sub(r":[^/]*$", "", image.partition("@")[0])


def _gpu_names() -> set[str]:
    from nox_stages import gpus

    found = gpus.survey(os.environ)
    return {device.name for device in found.devices} if found else set()


def _differences(then: Inputs, now: Inputs) -> list[str]:
    """What the environment turned out not to match."""
    if not (then.packages and now.packages):
        return []
    both: list[tuple[str, str | None, str | None]] = [("Python", then.python_version, now.python_version)]
    both += [
        (name, then.packages.get(name), now.packages.get(name)) for name in sorted({*then.packages, *now.packages})
    ]
    return [f"{name} {ours or 'absent'} (was {theirs or 'absent'})" for name, theirs, ours in both if theirs != ours]


def _locate(call: Call, word: str) -> Path:
    candidates = (call.invoked_from / word, call.project.root / word, store.runs_folder(call.project) / word)
    for path in filter(os.path.exists, candidates):
        return Path(path)
    raise StageError(f"{word} does not exist. Give a run folder, or the zip of a stage job's artifact.")


def replay(call: Call) -> None:
    if not call.options.words:
        raise StageError(
            "name the run, as in `nox -s replay -- stage-results/runs/unit_py3.12`, or give the zip of its artifact"
        )
    run = recorded.read(_locate(call, call.options.words[0]))
    planner = Replanner(call, run)
    project, plan = planner.plan(call.options.words[1:])
    console.say(console.printable(f"replaying {run.id} of {run.started}, which {run.status}"))
    for line in planner.unmatched:
        console.warn(console.printable(f"cannot match {line}"))
    again = run_stage(project, plan, replace(call.policy, trust=False), project.results / "replays" / plan.run_id)
    if differences := _differences(run.inputs, again.inputs):
        console.warn(
            console.printable(f"the environment differed from the recorded one: {console.some(differences, 10)}")
        )
    conclude(again)
