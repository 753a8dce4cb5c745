"""What a run measures."""

import os
import posixpath
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from nox_stages.coverage_data.config import CONFIG_FILES, CoverageConfig
from nox_stages.environments.context import StageContext
from nox_stages.plan.plan import Plan
from nox_stages.project import layout
from nox_stages.util.errors import StageError
from nox_stages_agent.protocol.job import CoverageSettings

_HAS_SETTINGS = re.compile(rb"\[\s*(coverage:|tool\.coverage)")
_MAY_START_AT_ONCE = re.compile(rb"plugins|greenlet|gevent|eventlet|cover_pylib")


def _config_in_cwd(plan: Plan) -> str | None:
    """The coverage settings that pytest would find in the stage's `cwd`, if that is a folder of the project's."""
    if plan.stage.cwd == "." or plan.stage.source:
        return None
    named = plan.cov.config_file
    for name in [named] if named and named != ".coveragerc" else CONFIG_FILES:
        path = plan.cwd / name
        if path.is_file() and (name == named or "coveragerc" in name or _HAS_SETTINGS.search(path.read_bytes())):
            return posixpath.normpath(posixpath.join(plan.stage.cwd, name))
    return None


def config_file(plan: Plan) -> str | None:
    """From the project's folder. .coveragerc is pytest-cov's default, and means "look in the usual places"."""
    return _config_in_cwd(plan) or (None if plan.cov.config_file == ".coveragerc" else plan.cov.config_file)


def config_folder(plan: Plan) -> str:
    """The folder from which relative paths in the coverage settings start."""
    return plan.stage.cwd if _config_in_cwd(plan) else "."


def config(plan: Plan) -> CoverageConfig:
    variables = {name: variable.value for name, variable in plan.variables.items() if not variable.from_shell}
    return CoverageConfig(config_file(plan), variables, config_folder(plan))


def _packages(context: StageContext) -> list[Path]:
    found = []
    for project, installed in context.own_projects():
        found += layout.in_checkout(project, installed, context.place.outside)
    return found


def installed_copies(context: StageContext) -> dict[str, Path | None]:
    """Each package and module that was installed as a copy, and its original in the checkout."""
    found: dict[str, Path | None] = {}
    for project, installed in context.own_projects():
        if installed is None or not installed.modules:
            continue
        originals = layout.in_checkout(project, installed, context.place.outside)
        names = layout.in_environment(installed)
        for name in names:
            candidates = [folder / name for path in originals for folder in (*path.parents[:3], path)]
            if len(names) == len(originals) == 1:  # it may be installed under another name
                candidates += originals
            found[os.path.join(installed.home, name)] = next(filter(Path.exists, candidates), None)
    return found


def fallback_source(context: StageContext) -> list[str]:
    """What the project installs. coverage.py takes a single module by name."""
    place = context.place
    originals = [path.stem if path.is_file() else place.inside(path) for path in _packages(context)]
    copies = [
        os.path.basename(copy)[:-3] if copy.endswith(".py") else copy
        for copy, original in installed_copies(context).items()
        if original is None
    ]
    return [*originals, *copies] or ["."]


def _starts_at_once(plan: Plan, root: Path, source: list[str]) -> bool:
    """Whether a child's measurement cannot wait for its first file outside the standard library."""
    if any(name.partition(".")[0] in sys.stdlib_module_names for name in source):
        return True
    named = config_file(plan)
    paths = [root / name for name in ([named] if named else CONFIG_FILES)]
    # Reading the settings takes an import of coverage.py, which would delay every stage.
    if not any(path.is_file() and _MAY_START_AT_ONCE.search(path.read_bytes()) for path in paths):
        return False
    try:
        settings = config(plan)
    except StageError:  # the stage reports it
        return True
    greenlets = set(settings["run:concurrency"]) - {"thread", "multiprocessing"}
    return bool(settings["run:plugins"] or settings["run:cover_pylib"] or greenlets)


def measure(context: StageContext) -> CoverageSettings | None:
    return None if context.plan.stage.coverage == "off" else settings_for(context, context.plan.stage.coverage)


def settings_for(context: StageContext, mode: str | None) -> CoverageSettings:
    plan, place = context.plan, context.place
    branch = mode == "branch" if mode else plan.cov.branch or None
    root, named = place.project.root, config_file(plan)
    home = root / config_folder(plan)

    def from_home(sources: Iterable[str], folder: Path) -> list[str]:
        """An entry that is no folder names a package."""
        moved = {entry: Path(os.path.normpath(folder / entry)) for entry in sources}
        return [
            place.inside(path) if folder != home and path.is_dir() and not os.path.isabs(entry) else entry
            for entry, path in moved.items()
        ]

    source = from_home(place.project.settings.report.source, root) or from_home(
        plan.cov.source, root / ("." if plan.stage.source else plan.stage.cwd)
    )
    return CoverageSettings(
        root=place.inside(home),
        config_file=named if home == root or not named else place.inside(root / named),
        branch=branch,
        source=source,
        fallback_source=from_home(fallback_source(context), root),
        installed_copies=[
            [place.inside(original), copy] for copy, original in installed_copies(context).items() if original
        ],
        at_once=_starts_at_once(plan, place.project.root, source),
    )
