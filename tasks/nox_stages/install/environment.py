"""Provides a stage's environment: reused if nothing has changed, and safe from rebuilds while in use."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import msgspec

from nox_stages import console, files, locks
from nox_stages.call import Policy
from nox_stages.errors import StageError
from nox_stages.install import inputs, interpreters
from nox_stages.install.facts import OLDEST, Facts, probe
from nox_stages.places.agent_copy import HOOK
from nox_stages.places.place import Place
from nox_stages.places.supervisor import run_tool
from nox_stages.plan.plan import Plan
from nox_stages.project import layout, tree

_STAMP = "nox-stages.json"


class Environment(msgspec.Struct, frozen=True):
    facts: Facts
    folder: Path | None  # None for an interpreter that is used as it is
    scripts: str  # in the place


class _Stamp(msgspec.Struct, frozen=True):
    """Written last, and removed first: without it, an install is unfinished."""

    inputs: inputs.Inputs
    facts: Facts
    contents: dict[str, str]
    verified: str | None


_rebuilt: set[Path] = set()  # by this Nox: `--reuse-venv=never` asks for once, not once a stage


def folder_of(place: Place, plan: Plan) -> Path:
    return place.project.workshop / "envs" / "_".join(filter(None, [plan.install.name, place.key]))


@contextmanager
def provide(place: Place, plan: Plan, policy: Policy) -> Iterator[Environment]:
    env = place.installer_defaults() | place.carry(plan.installer_variables)
    if place.image:  # the host's cache may be another file system, or out of the container's sight
        env["UV_CACHE_DIR"] = place.installer_defaults()["UV_CACHE_DIR"]
    if plan.install.settings.mode == "existing":
        yield _existing(place, plan, env)
        return
    folder = folder_of(place, plan)
    patience = plan.stage.timeout + plan.install.settings.timeout
    in_use = folder.with_name(f"{folder.name}.users")
    with ExitStack() as using:
        with locks.exclusive(
            folder.with_name(f"{folder.name}.lock"), "another Nox that is preparing the environment", patience
        ):
            stamp = _Refresh(place, plan, policy, folder, env).run(in_use, patience)
            using.enter_context(locks.shared(in_use, "the environment", patience))
        yield Environment(stamp.facts, folder, place.inside(folder / place.scripts))


def _existing(place: Place, plan: Plan, env: Mapping[str, str]) -> Environment:
    wanted = plan.install.python
    python = interpreters.find(place, wanted, env, may_download=False, timeout=0) if wanted else place.own_python()
    # As the tests will see it: PYTHONPATH in `env` may be how the project is found.
    env = place.carry(plan.variables)
    facts = probe(place, python, env)
    console.say(f"using {facts.executable} (Python {facts.version}) as it is")
    needed = ["coverage"] * (plan.stage.coverage != "off") + ["pytest"] * (not plan.stage.command)
    needed += ["pytest-xdist"] * bool(plan.stage.workers and not plan.stage.in_lockstep and not plan.stage.command)
    if absent := [name for name in needed if name not in facts.packages]:
        raise StageError(
            f'{facts.executable} lacks {" and ".join(absent)}, and mode "existing" installs nothing. '
            f"Install {'them' if absent[1:] else 'it'} there."
        )
    _refuse_old_tools(facts, needed, "Upgrade it there.")
    _verify(place, plan, facts, env)
    return Environment(facts, None, os.path.dirname(facts.executable))


def _refuse_old_tools(facts: Facts, needed: list[str], step: str) -> None:
    for name in facts.too_old():
        if name in needed:
            raise StageError(
                f"the environment has {name} {facts.packages[name]}, and the suite needs {OLDEST[name]} or newer. "
                f"{step}"
            )


def _verify(place: Place, plan: Plan, facts: Facts, env: Mapping[str, str]) -> None:
    if code := plan.install.settings.verify:
        # Away from the checkout, so that it is the installed project that gets imported.
        folder = place.project.root if plan.install.settings.mode == "existing" else place.project.workshop
        done = run_tool(
            place,
            [facts.executable, "-c", code],
            env,
            plan.install.settings.timeout,
            cwd=folder,
            prepend={"PATH": os.path.dirname(facts.executable)},
        )
        if not done.ok:
            console.relay(plan.redactor().text(done.output[-8000:] + "\n").encode())
            raise StageError(
                f"`install.verify` failed: `{code}` {done.how}. The install does not work; its output above says why."
            )


class _Refresh:
    def __init__(self, place: Place, plan: Plan, policy: Policy, folder: Path, env: dict[str, str]) -> None:
        self._place, self._plan, self._policy, self._folder, self._env = place, plan, policy, folder, env
        self._project = place.project
        self._listing: list[str] = []

    def _read_stamp(self) -> _Stamp | None:
        try:
            return msgspec.json.decode((self._folder / _STAMP).read_bytes(), type=_Stamp)
        except (OSError, msgspec.DecodeError):
            return None

    def _inputs(self, facts: Facts | None, before: inputs.Inputs | None) -> inputs.Inputs:
        install = self._plan.install
        packaged = (
            layout.in_checkout(self._project, facts.layout if facts else None, [])
            if install.settings.mode == "wheel"
            else []
        )
        return inputs.gather(self._project, install, self._listing, packaged, self._env, before)

    def _contents(self, facts: Facts) -> dict[str, str]:
        """What could change behind our back: the interpreter, and the lists of installed packages."""
        python = self._folder / self._place.scripts / f"python{self._place.exe}"
        found = {"the suite's start-up hook": files.file_digest(HOOK)}
        if self._place.image is None:
            found["the interpreter"] = str(python.stat().st_mtime_ns) if python.exists() else "gone"
        if self._plan.install.settings.inherit_packages and not self._plan.install.python:
            found["the interpreter to inherit from"] = self._place.own_python()
        for folder in filter(None, map(self._place.outside, facts.package_folders)):
            names = (
                sorted(name for name in os.listdir(folder) if name.endswith(("-info", ".pth")))
                if folder.is_dir()
                else []
            )
            found[f"what is installed in {files.shown(folder)}"] = files.digest("/".join(names).encode())
        return found

    def run(self, in_use: Path, patience: float) -> _Stamp:
        stamp, name = self._read_stamp(), files.shown(self._folder)
        if stamp and self._policy.trust:
            console.say(f"reusing {name} unchecked")
            return stamp
        self._listing = tree.listing(self._project)
        now = self._inputs(stamp.facts, stamp.inputs) if stamp else self._inputs(None, None)
        if stamp is None:
            anew: str | None = "the last install did not finish" if self._folder.exists() else "there is none yet"
        elif self._policy.rebuild and self._folder not in _rebuilt:
            anew = "--reuse-venv=never"
        else:
            anew = inputs.changed(stamp.inputs.needs, now.needs) or inputs.changed(
                stamp.contents, self._contents(stamp.facts)
            )
        edited = stamp and inputs.changed(stamp.inputs.sources, now.sources)
        if stamp and not anew and not edited:
            console.say(f"reusing {name}: nothing has changed")
            return self._verified(stamp)
        with locks.shared(in_use, f"the stages that are using {name}, which is out of date", patience, alone=True):
            console.say(f"building {name}: {anew}" if anew else f"updating {name}: {edited}")
            (self._folder / _STAMP).unlink(missing_ok=True)
            facts = self._build(None if anew else stamp)
        # Files that the build itself made are no edit, but one made meanwhile is.
        self._listing = tree.listing(self._project)
        sources = self._inputs(facts, now).sources
        stamp = _Stamp(
            inputs.Inputs(
                now.needs, sources | {path: now.sources[path] for path in sources.keys() & now.sources.keys()}
            ),
            facts,
            self._contents(facts),
            None,
        )
        _rebuilt.add(self._folder)
        return self._verified(stamp, write=True)

    def _verified(self, stamp: _Stamp, *, write: bool = False) -> _Stamp:
        verify = self._plan.install.settings.verify
        if stamp.verified != verify:
            _verify(self._place, self._plan, stamp.facts, self._env | self._place.carry(self._plan.variables))
        if write or stamp.verified != verify:
            files.write_whole(
                self._folder / _STAMP, msgspec.json.encode(msgspec.structs.replace(stamp, verified=verify))
            )
        return stamp

    def _build(self, kept: _Stamp | None) -> Facts:
        from nox_stages.install.builder import Builder

        place, install = self._place, self._plan.install
        limit = install.settings.timeout
        if ignored := [
            name for name in self._plan.request.shell if name.startswith("PIP_") and name not in _PIP_HARMLESS
        ]:
            console.warn(f"uv ignores {', '.join(sorted(ignored))}. If the install needs them, set uv's own (UV_...).")
        # Two builds at once would share the files that a build leaves in the checkout.
        with locks.exclusive(self._project.workshop / "build.lock", "another environment's build", limit * 4):
            builder = Builder(place, install, self._folder, self._env, self._plan.redactor())
            if kept:
                builder.rebuild_project(kept.facts.layout.name if kept.facts.layout else None)
            else:
                console.say(
                    f"test dependencies come from {install.tests.origin}"
                    + f", at the versions in {install.lock}" * bool(install.lock)
                )
                base = place.own_python() if install.settings.inherit_packages else place.default_python()
                if install.python:
                    base = interpreters.find(
                        place,
                        install.python,
                        self._env,
                        may_download=self._policy.may_download,
                        timeout=limit,
                    )
                inherited = (
                    probe(place, base, self._env) if install.settings.inherit_packages or install.python else None
                )
                if inherited and install.settings.inherit_packages:
                    console.say(
                        f"inheriting {console.count(len(inherited.packages), 'package')} from {inherited.executable}"
                    )
                builder.create(
                    inherited.executable if inherited else base,
                    inherited if install.settings.inherit_packages else None,
                )
                builder.add_hook()
        facts = probe(place, builder.python, self._env)
        _refuse_old_tools(
            facts,
            list(OLDEST),
            f"Raise the project's pin on it (see {install.lock or install.tests.origin}).",
        )
        console.say(f"installed {console.count(len(facts.packages), 'package')} for Python {facts.version}")
        return facts


_PIP_HARMLESS = (
    "PIP_DISABLE_PIP_VERSION_CHECK",
    "PIP_ROOT_USER_ACTION",
    "PIP_NO_CACHE_DIR",
    "PIP_DEFAULT_TIMEOUT",
)
