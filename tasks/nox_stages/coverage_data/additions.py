"""Finds source files that a run would measure today, and that did not exist when it ran.

A run records where coverage.py looked for source, and which files there were not measured.
"""

import glob
import os
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path, PurePosixPath

from nox_stages.coverage_data import compat, scope
from nox_stages.coverage_data.config import CoverageConfig
from nox_stages.environments.context import StageContext
from nox_stages.project import tree
from nox_stages.project.project import Project
from nox_stages.results import store
from nox_stages.results.record import Run, Scope
from nox_stages.util.errors import StageError


def _relative(project: Project, path: str | Path) -> str:
    return Path(os.path.relpath(os.path.realpath(path), os.path.realpath(project.root))).as_posix()


def _files_in(project: Project, folders: tuple[str, ...], namespaces: bool) -> set[str]:
    """The files that coverage.py reports even if they never ran."""
    excluded = tuple(_relative(project, folder) + "/" for folder in (project.nox_folder, project.results))
    roots = [
        project.root / path for folder in folders for path in glob.glob(folder, root_dir=project.root, recursive=True)
    ]
    names = {
        _relative(project, path) for root in roots for path in compat.python_files(str(root), namespaces=namespaces)
    }
    return {name for name in names if not name.startswith(excluded) and "site-packages/" not in name}


def _included(project: Project, config: CoverageConfig) -> set[str]:
    matches = config.matcher("run:include")
    paths = (project.root / name for name in tree.listing(project) if name.endswith(".py"))
    return {_relative(project, path) for path in paths if matches(os.path.realpath(path)) and path.exists()}


def _folders_of(context: StageContext, source: str, measured: Iterable[str]) -> list[str]:
    """The checkout's folders, as glob patterns, for an entry of `source`. A package is found by its measured files."""
    project = context.place.project
    path = (
        context.place.outside(source)
        if os.path.isabs(source)
        else project.root / scope.config_folder(context.plan) / source
    )
    if path and path.anchor == project.root.anchor and (path.is_dir() or glob.escape(source) != source):
        return [glob.escape(_relative(project, path)) if path.is_dir() else _relative(project, path)]
    ending = "/" + source.replace(".", "/")
    parents = {str(parent) for name in measured for parent in PurePosixPath(name).parents}
    found = [parent for parent in parents if f"/{parent}".endswith(ending) and (project.root / parent).is_dir()]
    return [glob.escape(parent) for parent in sorted(found)]


def describe(context: StageContext, measured: Iterable[str]) -> Scope:
    """Where the run looked for source. It chooses among the settings as the agent does."""
    project, config, measure = context.place.project, scope.config(context.plan), scope.measure(context)
    assert measure
    names = set(measured)
    configured = [name for key in ("source", "source_pkgs", "source_dirs") for name in config[f"run:{key}"] or ()]
    sources = measure.source or configured
    if not sources and config["run:include"]:
        return Scope(by_include=True, unmeasured=tuple(sorted(_included(project, config) - names)))
    folders = tuple(
        path for source in sources or measure.fallback_source for path in _folders_of(context, source, names)
    )
    namespaces = bool(config["report:include_namespace_packages"])
    if not sources and any(not glob.glob(f"{folder}/__init__.py", root_dir=project.root) for folder in folders):
        namespaces = measure.fallback_source != ["."]
    unmeasured = _files_in(project, folders, namespaces) - names
    return Scope(folders=folders, namespaces=namespaces, unmeasured=tuple(sorted(unmeasured)))


def finder(project: Project, counted: set[str]) -> Callable[[Run], list[str]]:
    """Returns a function that lists the files added since a run, other than those that are `counted` by some run."""
    files_in = cache(lambda folders, namespaces: _files_in(project, folders, namespaces))

    def added_since(run: Run) -> list[str]:
        measured = run.coverage
        if not measured or not (recorded := measured.scope):
            return []
        known = counted.union(recorded.unmeasured)
        new = files_in(recorded.folders, recorded.namespaces) - known
        if not new and not recorded.by_include:
            return []
        try:
            config = CoverageConfig(
                measured.config_file, store.stage_of(project, run).plain_env, measured.config_folder
            )
            return _reportable(project, config, _included(project, config) - known if recorded.by_include else new)
        except StageError:  # merging the runs names what is wrong with the settings
            return []

    return added_since


def _reportable(project: Project, config: CoverageConfig, names: set[str]) -> list[str]:
    """The files that a report would show, except those that git ignores: they are output, which comes and goes."""
    omits, is_reported = config.matcher("run:omit"), config.report_filter()
    paths = {name: os.path.realpath(project.root / name) for name in names}
    kept = {name for name, path in paths.items() if is_reported(path) and not omits(path)}
    inside = [name for name in kept if not name.startswith("../")]
    return sorted(kept - (tree.ignored(project.root, inside) if inside else set()))
