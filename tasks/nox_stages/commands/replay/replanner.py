"""Makes a plan from a record. The record is untrusted: it chooses values, and never what program runs."""

import os
import re
import shlex

from msgspec.structs import replace

from nox_stages import gpus, places
from nox_stages.commands.replay import variables
from nox_stages.environments import pythons
from nox_stages.known_failures.entries import normalize_test_id
from nox_stages.places.spec import PlaceSpec
from nox_stages.plan.invocation import Invocation
from nox_stages.plan.options import Options
from nox_stages.plan.plan import Plan, make_plan
from nox_stages.plan.run_id import is_free_threaded
from nox_stages.plan.wanted import Selection
from nox_stages.project import tree
from nox_stages.results import store, verdict
from nox_stages.results.record import Run
from nox_stages.runner.planning import plan_here
from nox_stages.runner.source_checkout import COMMIT
from nox_stages.settings.matrix import Variant
from nox_stages.util.errors import Skipped, StageError
from nox_stages.util.text import short_list
from nox_stages_agent import system
from nox_stages_agent.protocol.known_failures import holders_of

_MAX_RANKS = 256  # that a record may ask for, beyond those of the settings
_OVERRIDES = ("WORLD_SIZE", "BACKEND", "RANK")


class Replanner:
    """Makes a plan from a record. `unmatched` lists what the plan cannot take from the record."""

    def __init__(self, invocation: Invocation, run: Run) -> None:
        self._invocation, self._run, self._recorded = invocation, run, run.inputs
        stages = invocation.project.settings.stages
        if run.stage not in stages:
            raise StageError(
                f"the run is of the stage {run.stage[:80]!r}, which this checkout lacks (it has {', '.join(stages)}). "
                "Check out the run's commit."
            )
        settings, recorded = invocation.project.settings, store.variant_of(run)
        # A value of the matrix can stand in any command, so only those of the settings are used.
        closest = max(settings.variants(run.stage), key=recorded.likeness)
        self._row = settings.row(closest, self._label)
        self._stage = self._row.stage
        source, commit = self._stage.source, self._recorded.source_commit
        if source and source.branch and commit and COMMIT.fullmatch(commit):
            self._stage = replace(self._stage, source=replace(source, rev=commit))
        self._variants = [variant for variant in settings.variants(run.stage) if variant.matrix == closest.matrix]
        # A CI job inside the image passes --stage-host, and here the image takes that job's place.
        self._on_host = invocation.options.host or (self._recorded.host and not self._stage.ci.in_container)
        self._place = places.spec_for(self._stage, on_host=self._on_host)
        self.unmatched: list[str] = []
        if dict(closest.matrix) != dict(recorded.matrix):
            self.unmatched.append(
                f"matrix: the run was of {run.session[:200]}, and this is {settings.session_name(closest)}"
            )

    @property
    def _label(self) -> str | None:
        return self._invocation.options.label or self._recorded.label

    def _python(self) -> str | None:
        recorded, named = self._recorded, [variant.python for variant in self._variants]
        in_container = not self._place.shares_host_programs
        if recorded.python in named and (recorded.python or in_container):
            return recorded.python
        if version := re.match(r"3\.[1-9][0-9](?=\.)", recorded.python_version):
            had = version[0] + ("t" if is_free_threaded(self._run.id) else "")
            is_default = had == pythons.tag() and not (in_container or self._stage.install.brings_python)
            return None if is_default else had
        if recorded.python or recorded.python_version:
            self.unmatched.append(f"Python: the run had {(recorded.python_version or recorded.python or '')[:80]}")
        return named[0]

    def _deps(self) -> str:
        if self._recorded.deps in self._invocation.project.settings.dep_sets:
            return self._recorded.deps
        self.unmatched.append(f"deps: this checkout has no set called {self._recorded.deps[:80]}")
        return self._variants[0].deps

    def _variant(self) -> Variant:
        requested, size = self._recorded.world_size, self._variants[0].world_size
        named = [variant.world_size for variant in self._variants]
        if requested and isinstance(size, int) and (requested in named or self._stage.nodes <= requested <= _MAX_RANKS):
            size = requested
        elif requested != size and size != "devices":
            self.unmatched.append(f"world size: the run had {requested or 'none'}, and this one has {size or 'none'}")
        return Variant(self._run.stage, self._python(), self._deps(), size, self._row.variant.matrix)

    def _recorded_place(self) -> PlaceSpec:
        image_id = (self._recorded.image_id or "").removeprefix("sha256:")
        place, difference = self._place.for_replay(self._recorded.image or "", image_id)
        if difference:
            self.unmatched.append(difference)
        return place

    def _tests(self) -> tuple[str, ...] | None:
        """The tests to run; None if the record names none."""
        run, tests = self._run, self._run.tests
        if self._invocation.options.failed:
            tests = tuple(test for test in tests if verdict.fails(test, fail_on_flaky=run.fail_on_flaky))
            if not tests and run.status == "passed":
                raise Skipped("no test of that run failed or was left out")
        return tuple(test.id for test in tests) if tests and not self._stage.command else None

    def _paths(self) -> tuple[str, ...]:
        """The paths that narrowed the run. They name its own tests, and so can load nothing else."""
        holders = [holders_of(test.id) for test in self._run.tests]
        known = {holder for ancestors in holders for holder in ancestors}
        paths = {arg: normalize_test_id(arg) for arg in self._recorded.args if not arg.startswith(("-", "@"))}
        ours = {arg: path for arg, path in paths.items() if path in known and os.path.exists(path.partition("::")[0])}
        wanted = set(ours.values())
        covers_all = all(wanted.intersection(ancestors) for ancestors in holders)
        return tuple(ours) if covers_all and not (self._stage.runs_commands or self._stage.source) else ()

    def _shard(self) -> tuple[int, int] | None:
        shard = self._recorded.shard
        return shard if shard and 1 <= shard[0] <= shard[1] <= 10_000 and not self._stage.runs_commands else None

    def _pins(self) -> tuple[str, ...] | None:
        """Constraints: they choose among versions of what this checkout asks for, and add nothing."""
        recorded = self._recorded
        pins = (
            f"{name}=={version}" for name, version in recorded.packages.items() if name not in recorded.direct_packages
        )
        plain = (pin for pin in pins if re.fullmatch(r"[a-z0-9][a-z0-9-]*==\d[\w.!+-]*", pin, re.ASCII))
        return tuple(sorted(plain)) if recorded.packages else None

    def _note_differences(self, args: tuple[str, ...]) -> None:
        recorded, commit = self._recorded, tree.commit(self._invocation.project.root)
        if recorded.commit != commit:
            self.unmatched.append(
                f"commit: the run was of {recorded.commit or 'no known commit'}, "
                f"and this checkout is at {commit or 'none'}"
            )
        if recorded.system != system.NAME:
            self.unmatched.append(f"system: the run was on {recorded.system or 'an unknown one'}")
        if recorded.devices:
            found = gpus.survey(os.environ)
            ours = [device.name for device in found.devices] if found else []
            if any(ours.count(name) < recorded.devices.count(name) for name in set(recorded.devices)):
                self.unmatched.append(
                    f"GPUs: the run had {short_list(recorded.devices, 8)}; "
                    f"this machine has {short_list(ours, 8) or 'none'}"
                )
        if not set(recorded.args) <= set(args):
            self.unmatched.append(
                f"arguments are not taken from a record. If you trust them, add: {shlex.join(recorded.args)}"
            )

    def plan(self, args: tuple[str, ...]) -> Plan:
        invocation, recorded, project = self._invocation, self._recorded, self._invocation.project
        new = set(args) - set(recorded.args)
        if not any(os.path.exists(arg.partition("::")[0]) for arg in new):
            args = (*(path for path in self._paths() if path not in args), *args)
        self._note_differences(args)
        tests = self._tests()
        # Recorded tests are in the order in which they were planned, so they are not shuffled or sharded again.
        stage, place = replace(self._stage, random_order=recorded.shuffled and tests is None), self._recorded_place()
        options = Options(
            args=args,
            env=invocation.options.env,
            label=self._label,
            shard=self._shard() if tests is None else None,
            seed=abs(recorded.seed) % 2**63 if invocation.options.seed is None else invocation.options.seed,
            host=self._on_host,
        )
        request = plan_here(replace(invocation, options=options), self._variant(), stage=stage, place=place).request
        shell = {name: value for name, value in request.shell.items() if name not in _OVERRIDES}
        # With GPUs, the backend is that of this machine's.
        if recorded.backend and re.fullmatch(r"[a-z]{1,20}", recorded.backend) and not recorded.devices:
            shell["BACKEND"] = recorded.backend
        selection = Selection(kind="replay", only=tests, may_narrow=bool(new), from_shard=bool(recorded.shard))
        request = replace(request, shell=shell, selection=selection, pins=self._pins(), isolated=True)
        restored, unmatched = variables.restore(recorded, make_plan(project, request))
        self.unmatched += unmatched
        options = replace(options, env=(*restored.items(), *options.env))
        return make_plan(project, replace(request, options=options))
