"""`install.pixi`: one environment of the project's pixi workspace.

pixi installs it in Nox's folder, as a "detached" environment, so that nothing is added to the project's own `.pixi`.
That option can only be set in a file, so pixi gets a home of its own with a copy of the user's configuration.
"""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from nox_stages.environments import inputs
from nox_stages.environments.installer import BuildTarget, LocalDependency
from nox_stages.environments.managed import folder_of
from nox_stages.environments.prefix import activation
from nox_stages.environments.prefix.backend import PrefixBackend
from nox_stages.environments.uv import local
from nox_stages.places.place import Place
from nox_stages.plan.install import InstallPlan
from nox_stages.plan.plan import Plan
from nox_stages.project.conda_file import CondaFile
from nox_stages.project.project import Project
from nox_stages.settings.install import Install
from nox_stages.util import files
from nox_stages.util.errors import StageError, did_you_mean

_MANIFEST, _LOCK, _CONFIG = "pixi.toml", "pixi.lock", ".pixi/config.toml"
_DETACHED = re.compile(r"""^\s*["']?detached[-_]environments["']?\s*=.*$""", re.M)


class PixiBackend(PrefixBackend):
    key = "pixi"
    programs = {"pixi": "PIXI_EXE"}  # noqa: RUF012
    tool_variables = ("PIXI_CACHE_*", "PIXI_TLS_*", "PIXI_NO_*_LINKS", "RATTLER_*")
    lock_advice = f"If {_LOCK} is out of date, run `pixi lock`."

    def hint(self, project: Project) -> str | None:
        if not (name := _manifest_name(project)):
            return None
        return f'the pixi workspace in {name} is not used. To test in it, set `install.pixi = "default"`.'

    def source(self, project: Project, settings: Install) -> str:
        return f"{_manifest_name(project) or _MANIFEST} ({settings.pixi})"

    def pinned_python(self, project: Project, settings: Install) -> str | None:
        specs = [
            f"{name} {value.get('version', '*')} {value.get('build', '')}"
            if isinstance(value, dict)
            else f"{name} {value}"
            for feature in _features(project, settings)
            for name, value in files.table(feature, "dependencies").items()
        ]
        return CondaFile(packages=specs).python

    def lock_file(self, project: Project, settings: Install) -> str | None:
        return _LOCK if (project.root / _LOCK).is_file() else None

    def own_inputs(self, project: Project, plan: InstallPlan) -> dict[str, object]:
        groups = {} if (project.root / _MANIFEST).is_file() else project.pyproject.get("dependency-groups")
        return {
            f"the pixi workspace in {_manifest_name(project)}": [_without_tasks(_manifest(project)), groups],
            **inputs.file_digests(project.root, [_LOCK, _CONFIG]),
        }

    def own_files(self, project: Project, plan: InstallPlan) -> list[Path]:
        scripts = []
        for table in _with_targets(_features(project, plan.settings)):
            scripts += files.strings(files.table(table, "activation").get("scripts"))
        own = [project.root / name for name in (_MANIFEST, _LOCK, _CONFIG, *scripts)]
        return [*own, *local.own_files(project, plan)]

    def local_dependencies(self, project: Project, plan: InstallPlan) -> list[LocalDependency]:
        own = [
            dependency
            for dependency in _path_dependencies(project, plan.settings).values()
            if dependency.path != project.root
        ]
        return [*super().local_dependencies(project, plan), *own]

    def prefix(self, place: Place, plan: Plan) -> Path:
        """pixi puts it in a folder that it names after the workspace, with a hash."""
        folder, name = folder_of(place, plan), str(plan.install.settings.pixi)
        return next(folder.glob(f"*/envs/{glob.escape(name)}"), folder / "WORKSPACE/envs" / name)

    def tool_env(self, place: Place, plan: Plan) -> dict[str, str]:
        env = {"PIXI_HOME": place.inside(folder_of(place, plan) / "home")}
        kept = place.project.work_dir / "pixi-cache"
        if any(dependency.path.is_dir() for dependency in self.local_dependencies(place.project, plan.install)):
            # pixi would take a folder's wheel from its cache, however the source was edited. This cache goes with the
            # environment. Recent versions of pixi can keep their conda packages apart from it.
            new = folder_of(place, plan) / "cache"
            caches = {"": new, "PYPI_WHEELS_": new / "wheels", "CONDA_PACKAGES_": kept / "pkgs"}
            env |= {f"PIXI_CACHE_{kind}DIR": place.inside(path) for kind, path in caches.items()}
        elif not place.shares_host_programs:  # the container's own cache would be lost with it
            env["PIXI_CACHE_DIR"] = place.inside(kept)
        return env

    def refuse_unsupported(self, project: Project, plan: Plan) -> None:
        _features(project, plan.install.settings)
        if (project.root / _CONFIG).is_file() and _DETACHED.search(files.read_text(project.root / _CONFIG)):
            raise StageError(
                f"{_CONFIG} sets `detached-environments`, which nox-stages needs for itself. "
                "Set it with `pixi config set --global` instead."
            )
        super().refuse_unsupported(project, plan)

    def _selection(self, place: Place, plan: Plan) -> list[str]:
        manifest = place.project.root / (_manifest_name(place.project) or _MANIFEST)
        return [f"--manifest-path={place.inside(manifest)}", f"--environment={plan.install.settings.pixi}"]

    def create_args(self, place: Place, plan: Plan) -> list[str]:
        project, install = place.project, plan.install
        args = ["install", *self._selection(place, plan)]
        if self.lock_file(project, install.settings):
            args.append("--locked")
        if install.installs_project:  # uv installs it, in the mode that the settings ask for
            found = _path_dependencies(project, install.settings)
            args += [f"--skip={name}" for name, dependency in found.items() if dependency.path == project.root]
        return args

    def run_args(self, place: Place, plan: Plan, program: str) -> list[str]:
        return ["run", "--as-is", *self._selection(place, plan), "--executable"]

    @contextmanager
    def creating(self, target: BuildTarget) -> Iterator[None]:
        place, root = target.place, target.place.project.root
        users = Path(target.plan.request.shell.get("PIXI_HOME") or os.path.expanduser("~/.pixi"), "config.toml")
        inherited = _DETACHED.sub("", files.read_text(users)) if users.is_file() else ""
        (target.folder / "home").mkdir(mode=0o700, parents=True)  # the configuration may hold a password
        setting = f"detached-environments = {msgspec.json.encode(place.inside(target.folder)).decode()}"
        files.write_atomic(target.folder / "home/config.toml", f"{setting}\n{inherited}")
        _prevent_link(root)
        has_lock = (root / _LOCK).exists()
        try:
            yield
        finally:
            if not has_lock:  # left there, it would fix the versions of a project that never asked for that
                (root / _LOCK).unlink(missing_ok=True)

    def changes(self, place: Place, plan: Plan, env: Mapping[str, str]) -> activation.VariableChanges:
        _prevent_link(place.project.root)
        return super().changes(place, plan, env)


def _prevent_link(root: Path) -> None:
    """Where `.pixi/envs` is missing, pixi links it to the detached folder, and the user's own pixi would follow."""
    if not os.path.lexists(root / ".pixi/envs"):
        (root / ".pixi/envs").mkdir(parents=True, exist_ok=True)


def _manifest_name(project: Project) -> str | None:
    return _MANIFEST if (project.root / _MANIFEST).is_file() else "pyproject.toml" if project.tool("pixi") else None


def _manifest(project: Project) -> dict[str, Any]:
    name = _manifest_name(project)
    if name is None:
        raise StageError(
            "`install.pixi` needs a pixi.toml beside the noxfile, or [tool.pixi] in pyproject.toml. "
            "Run `pixi init`, or remove the key."
        )
    return files.read_toml(project.root / name) if name == _MANIFEST else project.tool("pixi")


def _without_tasks(table: dict[str, Any]) -> dict[str, Any]:
    """Tasks are no part of an environment. A dependency of that name has a version, where they have a table."""
    return {
        key: _without_tasks(value) if isinstance(value, dict) and not key.endswith("dependencies") else value
        for key, value in table.items()
        if key != "tasks"
    }


def _features(project: Project, settings: Install) -> list[dict[str, Any]]:
    """The manifest's tables that make up the environment."""
    manifest, name = _manifest(project), str(settings.pixi)
    environments = {"default": [], **files.table(manifest, "environments")}
    if name not in environments:
        hint = did_you_mean(name, environments) or f" It has {', '.join(environments)}."
        raise StageError(f'install.pixi: {_manifest_name(project)} has no environment "{name}".{hint}')
    details = files.table(environments[name])
    names = files.strings(details.get("features") if details else environments[name])
    features = [details, *(files.table(manifest, "feature", feature) for feature in names)]
    return features if details.get("no-default-feature") else [*features, manifest]


def _with_targets(features: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The features, and their tables for single platforms."""
    return [*features, *(target for feature in features for target in files.table(feature, "target").values())]


def _path_dependencies(project: Project, settings: Install) -> dict[str, LocalDependency]:
    """By name, for all platforms."""
    return {
        name: LocalDependency(Path(os.path.normpath(project.root / str(value["path"]))), bool(value.get("editable")))
        for table in _with_targets(_features(project, settings))
        for key in ("dependencies", "pypi-dependencies")
        for name, value in files.table(table, key).items()
        if "path" in files.table(value)
    }
