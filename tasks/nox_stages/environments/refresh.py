"""Decides whether to reuse, update or rebuild an environment, and logs the reason."""

import os
import time
from collections.abc import Collection
from pathlib import Path

import msgspec
from msgspec.structs import replace

from nox_stages.environments import checks, failed_builds, imports, inputs, sources
from nox_stages.environments.backend import Environment
from nox_stages.environments.inputs import BuildInputs
from nox_stages.environments.installer import BuildTarget, Installer
from nox_stages.environments.interpreter_info import InterpreterInfo
from nox_stages.places.agent_copy import HOOK
from nox_stages.project import layout
from nox_stages.util import console, files, fingerprint, locks
from nox_stages.util.fingerprint import Fingerprint
from nox_stages.util.text import plural, short_list

STAMP = "nox-stages.json"
_STARTED = time.time()  # `--reuse-venv=never` asks for one rebuild, not for one per stage


class _Stamp(msgspec.Struct, frozen=True, kw_only=True):
    """The record of a build. It is written last and removed first, so an unfinished install has none."""

    root: str
    created: float
    inputs: BuildInputs
    info: InterpreterInfo
    contents: dict[str, str]
    packaged: list[str]  # the project's packages and modules in the checkout
    extensions: list[str]  # what an editable build compiled into the checkout
    generated: list[str]  # inputs that builds wrote themselves
    # Inputs that changed during the last build. If they do again, the build writes them.
    unstable: list[str] = msgspec.field(default_factory=list, name="moved")
    project_built: bool = True  # False during an update, so that a failed one keeps the rest of the environment
    verified: tuple[str, ...] = ()


class Refresh:
    def __init__(self, installer: Installer, target: BuildTarget) -> None:
        self._installer, self._target = installer, target
        self._place, self._plan, self._policy, self._folder = target.place, target.plan, target.policy, target.folder
        self._project, self._install = target.place.project, target.plan.install
        self._origins: imports.Origins | None = None  # if they came with the container's packages

    def run(self, in_use: Path, timeout: float) -> Environment:
        """Brings the environment up to date and checks it. `in_use` is the lock that running stages share."""
        stamp = self._bring_up_to_date(in_use, timeout)
        pinned_in = self._installer.pinned_in(self._project, self._install)
        checks.require_recent_tools(self._plan.stage, stamp.info, f"Raise the project's pin on it (see {pinned_in}).")
        if not self._place.shares_host_programs or self._install.settings.inherit_packages:
            if self._origins is None:
                self._origins = imports.origins(self._place, self._plan, stamp.info, stamp.packaged)
            imports.require_checkout(self._place, self._origins)
        activation = self._installer.activate(self._place, self._plan)
        code = self._install.settings.verify
        if code and code not in stamp.verified:
            env = self._target.env | self._place.translate_variables(self._plan.variables) | activation.variables
            # Away from the checkout, so that it is the installed project that gets imported.
            cwd = self._project.work_dir if self._install.installs_project else self._project.root
            checks.verify(self._place, self._plan, stamp.info, env, cwd=cwd)
            self._write(replace(stamp, verified=(*stamp.verified, code)))
        return Environment(stamp.info, activation)

    def _bring_up_to_date(self, in_use: Path, timeout: float) -> _Stamp:
        stamp, name = self._read(), files.display_path(self._folder)
        # A copy of the checkout contains environments that still point to the original.
        if stamp and self._policy.trust and stamp.project_built and stamp.root == str(self._project.root):
            console.detail(f"reusing {name} unchecked")
            return stamp
        now = (
            self._gather(stamp.packaged, stamp.extensions, stamp.inputs, stamp.info)
            if stamp
            else self._gather([], [], None, None)
        )
        why_rebuild = self._rebuild_reason(stamp, now)
        why_update = self._update_reason(stamp, now) if stamp else None
        if stamp and not why_rebuild and not why_update:
            console.detail(f"reusing {name}: nothing has changed")
            # Files that were only touched need not be read again next time.
            return stamp if now == stamp.inputs else self._write(replace(stamp, inputs=now))
        with (
            failed_builds.only_once(self._folder, [now.values, self._target.env, self._install.settings.timeout]),
            locks.shared(in_use, f"the stages that are using {name}, which is out of date", timeout, alone=True),
        ):
            console.say(f"building {name}: {why_rebuild}" if why_rebuild else f"updating {name}: {why_update}")
            # Two builds at once would share the files that a build leaves in the checkout.
            limit = self._install.settings.timeout * 4
            with locks.exclusive(self._project.work_dir / "build.lock", "another environment's build", limit):
                return self._write(self._build(stamp, now, from_scratch=bool(why_rebuild)))

    def _read(self) -> _Stamp | None:
        try:
            return msgspec.json.decode((self._folder / STAMP).read_bytes(), type=_Stamp)
        except (OSError, msgspec.DecodeError):
            return None

    def _write(self, stamp: _Stamp) -> _Stamp:
        files.write_atomic(self._folder / STAMP, msgspec.json.encode(stamp))
        return stamp

    def _gather(
        self, packaged: list[str], extensions: list[str], before: BuildInputs | None, info: InterpreterInfo | None
    ) -> BuildInputs:
        packaged = packaged or self._packaged(None)
        if info and info.layout and self._install.settings.mode == "wheel":
            packaged = [*packaged, *map(self._relative, layout.shipped_tooling(self._project, info.layout))]
        return inputs.gather(
            self._installer,
            self._project,
            self._install,
            self._target.env,
            packaged=packaged,
            extensions=extensions,
            before=before,
        )

    def _packaged(self, info: InterpreterInfo | None) -> list[str]:
        if not self._install.installs_project:
            return []
        paths = layout.in_checkout(self._project, info.layout if info else None, self._place.outside)
        return list(map(self._relative, paths))

    def _relative(self, path: Path) -> str:
        return Path(os.path.relpath(path, self._project.root)).as_posix()

    def _rebuild_reason(self, stamp: _Stamp | None, now: BuildInputs) -> str | None:
        if stamp is None:
            return "the last install did not finish" if self._folder.exists() else "there is none yet"
        if self._policy.rebuild and not _STARTED < stamp.created <= time.time():
            return "--reuse-venv=never"
        return (
            inputs.describe_change(stamp.inputs.values, now.values)
            or inputs.describe_change(stamp.inputs.dependencies, now.dependencies)
            or inputs.describe_change(stamp.contents, self._contents(stamp.info, stamp.packaged))
        )

    def _update_reason(self, stamp: _Stamp, now: BuildInputs) -> str | None:
        if edited := inputs.describe_change(stamp.inputs.sources, now.sources):
            return edited
        if gone := [path for path in stamp.extensions if not (self._project.root / path).exists()]:
            return f"{short_list(gone)} went missing"
        return None if stamp.project_built else "the project's last build did not finish"

    def _contents(self, info: InterpreterInfo, packaged: list[str]) -> dict[str, str]:
        """Digests of what can change from outside: the interpreter, and the lists of installed packages."""
        place = self._place
        python = self._installer.python(place, self._plan)
        found = {"the start-up hook of nox-stages": files.file_digest(HOOK)}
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

    def _build(self, last: _Stamp | None, now: BuildInputs, *, from_scratch: bool) -> _Stamp:
        root = self._project.root
        compiled_before = sources.extensions_in(root, last.packaged if last else self._packaged(None))
        info = None
        if last and not from_scratch:
            self._write(replace(last, project_built=False, verified=()))
            info = self._installer.rebuild_project(self._target, last.info)
            _announce(info)
            if from_scratch := _requirements(info) != _requirements(last.info):
                console.say(
                    f"building {files.display_path(self._folder)}: the dependencies that the build computes changed"
                )
        if from_scratch or info is None:
            (self._folder / STAMP).unlink(missing_ok=True)
            info = self._installer.create(self._target)
            _announce(info)
        packaged, extensions = self._packaged(info), []
        if self._install.installs_project and self._install.settings.mode == "editable":
            compiled = sources.extensions_in(root, packaged)
            extensions = sorted(path for path, written in compiled.items() if written != compiled_before.get(path))
        after = self._gather(packaged, extensions, now, info)
        appeared = (after.sources.keys() - now.sources.keys()) | (after.dependencies.keys() - now.dependencies.keys())
        unstable = set(fingerprint.changed(now.sources, after.sources)) & now.sources.keys() & after.sources.keys()
        generated = appeared.union(last.generated, unstable.intersection(last.unstable)) if last else appeared
        return _Stamp(
            root=str(root),
            created=last.created if last and not from_scratch else time.time(),
            inputs=BuildInputs(
                now.values,
                _as_built(now.dependencies, after.dependencies, generated),
                _as_built(now.sources, after.sources, generated),
            ),
            info=info,
            contents=self._contents(info, packaged),
            packaged=packaged,
            extensions=extensions,
            generated=sorted(generated),
            unstable=sorted(unstable),
        )


def _announce(info: InterpreterInfo) -> None:
    console.say(f"installed {plural(len(info.packages), 'package')} for Python {info.version}")


def _requirements(info: InterpreterInfo) -> set[str]:
    return set(info.layout.requires) if info.layout else set()


def _as_built(
    before: dict[str, Fingerprint], after: dict[str, Fingerprint], generated: Collection[str]
) -> dict[str, Fingerprint]:
    """The fingerprints to record. A file that was edited during the build keeps its old one, unless it is generated."""
    return {
        path: after_build if path in generated else before.get(path, after_build) for path, after_build in after.items()
    }
