"""Decides whether to reuse, update or rebuild an environment, and logs the reason."""

import os
import time
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

import msgspec
from msgspec.structs import replace

from nox_stages.environments import checks, failed_builds, imports, inputs, observed, outputs, wheel_imports
from nox_stages.environments.backend import Environment
from nox_stages.environments.inputs import BuildInputs, LastBuild
from nox_stages.environments.installer import BuildTarget, Installer, source_to_install
from nox_stages.environments.interpreter_info import InterpreterInfo
from nox_stages.environments.outputs import Outputs
from nox_stages.places.agent_copy import HOOK
from nox_stages.project import layout
from nox_stages.util import console, files, fingerprint, locks
from nox_stages.util.files import relative
from nox_stages.util.fingerprint import Fingerprint
from nox_stages.util.text import plural, short_list

STAMP = "nox-stages.json"
_STARTED = time.time()  # `--reuse-venv=never` asks for one rebuild, not for one per stage
_EDITED = Fingerprint(0, 0, "edited during the build")


class _Stamp(msgspec.Struct, frozen=True, kw_only=True):
    """The record of a build. It is written last and removed first, so an unfinished install has none."""

    root: str
    created: float
    inputs: BuildInputs
    info: InterpreterInfo
    contents: dict[str, str]
    last: LastBuild = LastBuild()
    project_built: bool = True  # False during an update, so that a failed one keeps the rest of the environment
    verified: tuple[str, ...] = ()


class _Need(msgspec.Struct, frozen=True):
    """Why an environment is out of date."""

    now: BuildInputs
    rebuild: str | None  # all of it
    update: str | None  # the project alone


class Refresh:
    def __init__(self, installer: Installer, target: BuildTarget, in_use: Path, timeout: float) -> None:
        """`in_use` is the lock that the environment's running stages share, and `timeout` the longest of them."""
        self._installer, self._target, self._in_use, self._timeout = installer, target, in_use, timeout
        self._place, self._plan, self._policy, self._folder = target.place, target.plan, target.policy, target.folder
        self._project, self._install = target.place.project, target.plan.install
        self._name = files.display_path(target.folder)
        self._origins: imports.Origins | None = None  # if they came with the container's packages

    def run(self, held: ExitStack) -> Environment:
        """Brings the environment up to date and checks it. Its files in the checkout stay until `held` ends."""
        stamp = self._reuse(held) or self._bring_up_to_date(held)
        pinned_in = self._installer.pinned_in(self._project, self._install)
        checks.require_recent_tools(self._plan.stage, stamp.info, f"Raise the project's pin on it (see {pinned_in}).")
        if not self._place.shares_host_programs or self._install.settings.inherit_packages:
            if self._origins is None:
                self._origins = imports.origins(self._place, self._plan, stamp.info, stamp.last.packaged)
            imports.require_checkout(self._place, self._origins)
        activation = self._installer.activate(self._place, self._plan)
        if wheel_imports.is_needed(self._plan):
            activation = replace(activation, variables=wheel_imports.VARIABLES | activation.variables)
        code = self._install.settings.verify
        if code and code not in stamp.verified:
            env = self._target.env | self._place.translate_variables(self._plan.variables) | activation.variables
            # Away from the checkout, so that it is the installed project that gets imported.
            cwd = self._project.work_dir if self._install.installs_project else self._project.root
            checks.verify(self._place, self._plan, stamp.info, env, cwd=cwd)
            self._write(replace(stamp, verified=(*stamp.verified, code)))
        return Environment(stamp.info, activation, stamp.inputs.digest())

    def _reuse(self, held: ExitStack) -> _Stamp | None:
        """The stamp, if neither the environment nor the checkout has to change."""
        if (stamp := self._read()) is None:
            return None
        with ExitStack() as attempt:
            left = self._outputs()
            if self._loads_from_checkout(stamp, left):
                attempt.enter_context(self._checkout_lock())
                left = self._outputs()
            if self._misplaced(stamp, left):
                return None
            if self._is_trusted(stamp):
                console.detail(f"reusing {self._name} unchecked")
            else:
                need = self._need(stamp, left)
                if need.rebuild or need.update:
                    return None
                console.detail(f"reusing {self._name}: nothing has changed")
                if need.now != stamp.inputs:  # files that were only touched need not be read again next time
                    stamp = self._write(replace(stamp, inputs=need.now))
            held.enter_context(attempt.pop_all())
        return stamp

    def _bring_up_to_date(self, held: ExitStack) -> _Stamp:
        users = f"the stages that are using {self._name}, which is out of date"
        with (
            locks.shared(self._in_use, users, self._timeout, alone=True),
            # Held for longer than the checkout's own lock, so that no build comes between ours and our stage.
            locks.exclusive(self._project.work_dir / "build.lock", "another environment's build", 4 * self._timeout),
        ):
            with self._checkout_lock(alone=True):
                stamp = self._build_if_needed(self._read())
                left = self._outputs()
                if misplaced := self._misplaced(stamp, left):
                    console.say(f"switching the checkout to this environment's build: {short_list(misplaced)}")
                    left.put_right(misplaced)
            if self._loads_from_checkout(stamp, left):
                held.enter_context(self._checkout_lock())
        return stamp

    def _build_if_needed(self, stamp: _Stamp | None) -> _Stamp:
        if stamp and self._is_trusted(stamp):
            return stamp
        need = self._need(stamp, self._outputs())
        if stamp and not need.rebuild and not need.update:
            console.detail(f"reusing {self._name}: nothing has changed")
            return stamp
        with failed_builds.only_once(self._folder, [need.now.values, self._target.env, self._install.settings.timeout]):
            action = "building" if need.rebuild else "updating"
            console.say(f"{action} {self._name}: {need.rebuild or need.update}")
            return self._write(self._build(stamp, need.now, from_scratch=bool(need.rebuild)))

    def _is_trusted(self, stamp: _Stamp) -> bool:
        # A copy of the checkout contains environments that still point to the original.
        return self._policy.trust and stamp.project_built and stamp.root == str(self._project.root)

    def _outputs(self) -> Outputs:
        return Outputs(self._project, self._folder.name)

    def _checkout_lock(self, *, alone: bool = False) -> AbstractContextManager[None]:
        """Stages that load built files from the checkout share it. Whoever may change those files holds it alone."""
        others = "the stages that run another build from the checkout" if alone else "another environment's build"
        return locks.shared(self._project.work_dir / "checkout.users", others, 4 * self._timeout, alone=alone)

    def _loads_from_checkout(self, stamp: _Stamp, left: Outputs) -> bool:
        """A build that settings steer may have made nothing, where that of the next variant will."""
        settings = self._install.settings
        return _has_editables(stamp.info) and (left.any_is_loaded or bool(settings.env) or not settings.build_isolation)

    def _misplaced(self, stamp: _Stamp, left: Outputs) -> list[str]:
        if not _has_editables(stamp.info):
            return []
        return left.misplaced(stamp.info.minor, keep_unknown=self._policy.trust)

    def _read(self) -> _Stamp | None:
        try:
            return msgspec.json.decode((self._folder / STAMP).read_bytes(), type=_Stamp)
        except (OSError, msgspec.DecodeError):
            return None

    def _write(self, stamp: _Stamp) -> _Stamp:
        files.write_atomic(self._folder / STAMP, msgspec.json.encode(stamp))
        return stamp

    def _gather(self, last: LastBuild, left: Outputs, before: BuildInputs | None) -> BuildInputs:
        return inputs.gather(
            self._installer,
            self._project,
            self._install,
            self._target.env,
            last=last,
            read_variables=self._plan.request.read_by_build,
            outputs=left.paths(),
            before=before,
        )

    def _packaged(self, info: InterpreterInfo | None) -> list[str]:
        if not self._install.installs_project:
            return []
        paths = layout.in_checkout(self._project, info.layout if info else None, self._place.outside)
        if info and info.layout and self._install.settings.mode == "wheel":
            paths += layout.shipped_tooling(self._project, info.layout)
        return [relative(path, self._project.root) for path in paths]

    def _need(self, stamp: _Stamp | None, left: Outputs) -> _Need:
        if stamp is None:
            reason = "the last install did not finish" if self._folder.exists() else "there is none yet"
            # Until a build has shown what it uses, nothing is assumed of it.
            unknown = LastBuild(packaged=self._packaged(None), observations={".": observed.Observation()})
            return _Need(self._gather(unknown, left, None), reason, None)
        now = self._gather(stamp.last, left, stamp.inputs)
        if self._policy.rebuild and not _STARTED < stamp.created <= time.time():
            return _Need(now, "--reuse-venv=never", None)
        rebuild = (
            inputs.describe_change(stamp.inputs.values, now.values)
            or inputs.describe_change(stamp.inputs.dependencies, now.dependencies)
            or inputs.describe_change(stamp.contents, self._contents(stamp.info, stamp.last.packaged))
        )
        lost = left.why_build_again()
        if lost and self._has_outputs_of_dependencies(left):  # which an update does not build
            return _Need(now, rebuild or lost, None)
        unfinished = None if stamp.project_built else "the project's last build did not finish"
        update = inputs.describe_change(stamp.inputs.sources, now.sources) or unfinished or lost
        return _Need(now, rebuild, update) if self._install.installs_project else _Need(now, rebuild or update, None)

    def _has_outputs_of_dependencies(self, left: Outputs) -> bool:
        root = self._project.root
        folders = [root, *(found.path for found in self._installer.local_dependencies(self._project, self._install))]
        return any(_owner(root / path, folders) != root for path in left.own)

    def _contents(self, info: InterpreterInfo, packaged: list[str]) -> dict[str, str]:
        """Digests of what can change from outside: the interpreter, and the lists of installed packages."""
        place = self._place
        python = self._installer.python(place, self._plan)
        found = {"the start-up hook of nox-stages": files.file_digest(HOOK) + files.file_digest(wheel_imports.HOOK)}
        if source_to_install(self._plan):
            found["the commit of `source`"] = fingerprint.of_value(self._plan.stage.source)
        if place.shares_host_programs:
            found["the interpreter"] = str(python.stat().st_mtime_ns) if python.exists() else "gone"
        if self._install.settings.inherit_packages and not self._install.python:
            found["the interpreter to inherit from"] = place.own_python()
            if not place.shares_host_programs:
                packages, self._origins = imports.own_packages_and_origins(place, self._plan, info, packaged)
                found["what is installed in the container"] = fingerprint.of_value(list(packages.items()))
        records = self._installer.own_records(place, self._plan)
        for folder in (*filter(None, map(place.outside, info.package_folders)), *records):
            names = os.listdir(folder) if folder.is_dir() else []
            installed = "/".join(sorted(name for name in names if name.endswith(("-info", ".pth", ".json"))))
            found[f"what is installed in {files.display_path(folder)}"] = files.digest(os.fsencode(installed))
        return found

    def _build(self, stamp: _Stamp | None, now: BuildInputs, *, from_scratch: bool) -> _Stamp:
        root, left = self._project.root, self._outputs()
        earlier = stamp.last if stamp else LastBuild()
        builds = inputs.builds(self._installer, self._project, self._install, earlier, ())
        folders = [build.project.root for build in builds]
        editables = [build.project.root for build in builds if build.editable]
        rebuilt = folders if from_scratch else [root]

        def is_rebuilt(path: str) -> bool:
            return _owner(root / path, folders) in set(rebuilt) & set(editables)

        with left.set_aside(is_rebuilt):
            before = {folder: outputs.snapshot(self._project, folder) for folder in rebuilt}
            info = self._run_installer(stamp, from_scratch=from_scratch)
            if info is not None:
                last = self._learn(info, earlier, folders)
                edited = self._record_outputs(last, left, before)
        if info is None:
            console.say(f"building {self._name}: the dependencies that the build computes changed")
            return self._build(stamp, now, from_scratch=True)
        if wheel_imports.is_needed(self._plan):
            wheel_imports.install(self._place, self._plan, info)
        after = self._gather(last, self._outputs(), None)
        return _Stamp(
            root=str(root),
            created=stamp.created if stamp and not from_scratch else time.time(),
            inputs=BuildInputs(
                now.values,
                _as_built(now.dependencies, after.dependencies, edited),
                _as_built(now.sources, after.sources, edited),
            ),
            info=info,
            contents=self._contents(info, last.packaged),
            last=last,
        )

    def _run_installer(self, stamp: _Stamp | None, *, from_scratch: bool) -> InterpreterInfo | None:
        """None if building the project alone has changed what it depends on."""
        if stamp is None or from_scratch:
            (self._folder / STAMP).unlink(missing_ok=True)
            info = self._installer.create(self._target)
        else:
            self._write(replace(stamp, project_built=False, verified=()))
            info = self._installer.rebuild_project(self._target, stamp.info)
            if _requirements(info) != _requirements(stamp.info):
                (self._folder / STAMP).unlink()
                return None
        console.say(f"installed {plural(len(info.packages), 'package')} for Python {info.version}")
        return info

    def _learn(self, info: InterpreterInfo, earlier: LastBuild, folders: list[Path]) -> LastBuild:
        observations = dict(earlier.observations)
        for folder, observation in observed.take(self._place, self._folder, folders).items():
            name = relative(folder, self._project.root)
            observations[name] = observation.after(observations.get(name))
        copied = info.layout.modules if info.layout and info.layout.editable else []
        return LastBuild(packaged=self._packaged(info), copied=copied, observations=observations)

    def _record_outputs(self, last: LastBuild, left: Outputs, before: dict[Path, dict[str, int]]) -> set[str]:
        """Returns the other files that changed during the build."""
        root, made, changed = self._project.root, outputs.Record(), set()
        builds = inputs.builds(self._installer, self._project, self._install, last, ())
        folders = [build.project.root for build in builds]
        for build in builds:
            folder = build.project.root
            if folder not in before:
                continue
            after = outputs.snapshot(self._project, folder)
            touched = [name for name, ctime in after.items() if before[folder].get(name) != ctime]
            touched = [name for name in touched if _owner(folder / name, folders) == folder]
            changed |= {inputs.display_path(folder / name, root) for name in touched}
            for name, output in outputs.identify(build, touched, before[folder]).items():
                made[relative(folder / name, root)] = output
        left.save(made, self._outputs().intact())
        return changed - made.keys()


def _owner(path: Path, folders: list[Path]) -> Path | None:
    """The innermost of the folders that contains the path."""
    return next((folder for folder in Path(os.path.normpath(path)).parents if folder in folders), None)


def _has_editables(info: InterpreterInfo) -> bool:
    return any(installed and installed.editable for installed in (info.layout, *info.local.values()))


def _requirements(info: InterpreterInfo) -> set[str]:
    return set(info.layout.requires) if info.layout else set()


def _as_built(
    before: dict[str, Fingerprint], after: dict[str, Fingerprint], edited: set[str]
) -> dict[str, Fingerprint]:
    """The fingerprints to record. The build may have missed an edit that was made while it ran."""
    found = {}
    for path, entry in after.items():
        if path in before and before[path].ctime_ns:
            found[path] = entry if before[path].ctime_ns == entry.ctime_ns else before[path]
        else:
            found[path] = _EDITED if path in edited else entry
    return found
