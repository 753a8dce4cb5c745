"""The Python environments that stages run in.

A `Backend` (backend.py) answers every question about one kind of environment, and `backend_for` picks the one that a
stage's `install` settings select. `existing` uses an interpreter as it is. A back end that builds its own, as `uv`,
`conda` and `pixi` do, derives from `ManagedBackend` (managed.py) and only implements `Installer` (installer.py): the
locks, the stamp that records a finished build, and the decision to reuse, update or rebuild (refresh.py) are shared.

That decision rests on what each build was seen to use (observed.py, sources.py, inputs.py). What it leaves in the
checkout is kept for each environment, and put in place before a stage runs (outputs.py).
"""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib import import_module
from pathlib import Path

from nox_stages.environments.backend import Backend, Environment
from nox_stages.places.place import Place
from nox_stages.plan.install import plan_install
from nox_stages.plan.invocation import Policy
from nox_stages.plan.plan import Plan
from nox_stages.project import tree, workspace
from nox_stages.project.project import Project
from nox_stages.settings.install import Install
from nox_stages.settings.matrix import Variant
from nox_stages.util import console

# Each back end, with the settings that select it. The first match is used, and only its module is imported.
BACKENDS: dict[str, Callable[[Install], object]] = {
    "existing:ExistingBackend": lambda settings: not settings.installs,
    "conda:CondaBackend": lambda settings: settings.conda,
    "pixi:PixiBackend": lambda settings: settings.pixi,
    "uv:UvBackend": lambda settings: True,
}


def _load(entry: str) -> Backend:
    module, _, name = entry.partition(":")
    backend: Backend = getattr(import_module(f"{__name__}.{module}"), name)()
    return backend


def _selected_by(settings: Install) -> str:
    return next(entry for entry, is_selected in BACKENDS.items() if is_selected(settings))


def all_backends() -> list[Backend]:
    return list(map(_load, BACKENDS))


def backend_for(settings: Install) -> Backend:
    return _load(_selected_by(settings))


def hints(project: Project) -> list[str]:
    """For a project that has left the choice of back end alone: the others for which it has files."""
    if any(_selected_by(row.stage.install) != _selected_by(Install()) for row in project.settings.distinct_rows()):
        return []
    return [hint for backend in all_backends() if (hint := backend.hint(project))]


def input_files(project: Project, variant: Variant, label: str | None = None) -> list[str]:
    """The files and folders that decide what a variant's environment holds, apart from the project's own source.

    They are relative to the project, and may lie above it. Nothing is built or run.
    """
    plan = plan_install(project, variant, label, existing=False)
    top = tree.repository(project.root) or workspace.top(project.root).resolve()
    found = backend_for(plan.settings).input_files(project, plan)
    names = [
        Path(os.path.relpath(path, project.root)).as_posix() for path in found if path.resolve().is_relative_to(top)
    ]
    return [name for name in dict.fromkeys(names) if name != "."]


def provide(place: Place, plan: Plan, policy: Policy) -> AbstractContextManager[Environment]:
    """The plan's environment, up to date, and safe from rebuilds until the context ends."""
    backend = backend_for(plan.install.settings)
    if backend.is_missing(place, plan):
        for hint in hints(place.project):
            console.say(hint)
    return backend.provide(place, plan, policy)
