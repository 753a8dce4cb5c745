"""Asks the coverage plugins at report time, for runs that have no record of those that the settings name.

Such a run is from an earlier release, or from before a plugin was added. Its folder is not changed.
"""

import tempfile
from pathlib import Path

from msgspec.structs import replace

from nox_stages.coverage_data import plugins
from nox_stages.environments import provide
from nox_stages.environments.context import StageContext
from nox_stages.places.host import Host
from nox_stages.plan.invocation import Invocation
from nox_stages.report import combine, rendering
from nox_stages.report.inspection import StoredRun
from nox_stages.results import store
from nox_stages.results.record import Plugins
from nox_stages.util.errors import StageError


def _ask(invocation: Invocation, runs: list[StoredRun]) -> Plugins | None:
    """In the environment of the run with the newest Python."""
    project, place = invocation.project, Host(invocation.project)
    tracers, names = {}, {}
    for stored in runs:
        for name, tracer in combine.data_of(stored).files.items():
            is_only_in_run = not (project.root / name).exists()
            path = str(stored.folder / store.SOURCES / name if is_only_in_run else project.root / name)
            tracers[path], names[path] = tracer, name
    plan = rendering.plan_on_host(invocation, max((stored.run for stored in runs), key=combine.python_of))
    with (
        provide(place, plan, invocation.policy) as environment,
        tempfile.TemporaryDirectory(dir=project.work_dir) as work,
    ):
        return plugins.describe(StageContext(plan, place, environment), Path(work), tracers, names)


def completed(invocation: Invocation, runs: list[StoredRun]) -> list[StoredRun]:
    """The runs, each with a record of today's plugins."""
    lacking = []
    for stored in runs:
        recorded = stored.run.coverage and stored.run.coverage.plugins
        named = combine.coverage_config(invocation.project, [stored])["run:plugins"]
        if set(named) != set(recorded.modules if recorded else ()):
            lacking.append(stored)
    if not lacking:
        return runs
    try:
        answer = _ask(invocation, lacking)
    except StageError as error:
        first = lacking[0]
        raise StageError(
            f"{first.folder.name} is stale: it has no record of the coverage plugins that the settings name, and they "
            f"could not be asked here ({str(error).rstrip('.')}). Run `{store.command_to_repeat(first.run)}` again."
        ) from None
    found = {stored.folder: stored for stored in runs}
    for stored in lacking:
        assert stored.run.coverage
        measured = replace(stored.run.coverage, plugins=answer)
        found[stored.folder] = StoredRun(stored.folder, replace(stored.run, coverage=measured))
    return list(found.values())
