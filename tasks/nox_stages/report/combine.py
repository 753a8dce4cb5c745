"""Merges the valid runs' coverage data, mapping their paths to this checkout."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

from nox_stages.coverage_data.config import CoverageConfig
from nox_stages.coverage_data.sources import read_source, stored_copy, text_digest
from nox_stages.coverage_data.union import Damaged, Union
from nox_stages.plan.selection import stages_with_tests
from nox_stages.project.project import Project
from nox_stages.report.inspection import Inspection, StoredRun, inspect
from nox_stages.results import store
from nox_stages.results.record import Mask, Measured, PluginFile, Run
from nox_stages.util import console, files, locks
from nox_stages.util.errors import StageError
from nox_stages.util.progress import show_progress
from nox_stages.util.text import plural

_BIG_MERGE = 20 * files.MEGABYTE


def report_folder(project: Project) -> Path:
    return project.results / "report"


@contextmanager
def locked_inspection(project: Project) -> Iterator[Inspection]:
    """Inspect the stored runs, and lock the report folder while the block runs."""
    with locks.exclusive(project.work_dir / "locks/report.lock", "another Nox that is writing the report", 3600):
        yield inspect(project)


def stages_not_run(project: Project, inspection: Inspection) -> list[str]:
    present = {stored.run.stage for stored in inspection.readable}
    return [name for name in stages_with_tests(project) if name not in present]


def _first_measured(runs: list[StoredRun]) -> Measured | None:
    return next((stored.run.coverage for stored in runs if stored.run.coverage), None)


def config_file(runs: list[StoredRun]) -> str | None:
    measured = _first_measured(runs)
    return measured.config_file if measured else None


def coverage_config(project: Project, runs: list[StoredRun]) -> CoverageConfig:
    """The settings of the first run that has coverage, as the plugins changed them under the newest Python."""
    measured, variables = _first_measured(runs), stage_variables(project, [stored.run for stored in runs])
    config = CoverageConfig(config_file(runs), variables, measured.config_folder if measured else ".")
    by_python = sorted((stored.run for stored in runs), key=python_of)
    if recorded := [run.coverage.plugins for run in by_python if run.coverage and run.coverage.plugins]:
        config.repeat_changes(recorded[-1].options)
    return config


def python_of(run: Run) -> tuple[int, ...]:
    found = re.match(r"(\d{1,3})\.(\d{1,3})", run.inputs.python_version)
    return (int(found[1]), int(found[2])) if found else sys.version_info[:2]


def stage_variables(project: Project, runs: list[Run]) -> dict[str, str]:
    """The `env` of the runs' stages, which the coverage settings may refer to. The first stage takes precedence."""
    stages = [store.stage_of(project, run) for run in reversed(runs)]
    return {name: value for stage in stages for name, value in stage.plain_env.items()}


def data_of(stored: StoredRun) -> Union:
    data = Union()
    try:
        data.add(stored.folder / store.DATA)
    except Damaged as error:
        raise StageError(
            f"{stored.folder.name} is damaged: {error}. Run `{store.command_to_repeat(stored.run)}` again."
        ) from None
    return data


def by_stage(project: Project, runs: list[StoredRun]) -> dict[str, Union]:
    """Merge each stage's runs. The stages are in the order of the settings."""
    config = coverage_config(project, runs)
    position = {name: number for number, name in enumerate(project.settings.stages)}
    is_big = sum((stored.folder / store.DATA).stat().st_size for stored in runs) >= _BIG_MERGE
    stages: dict[str, Union] = {}
    files.remove(project.results / store.SOURCES)
    with show_progress(f"merging {plural(len(runs), 'run')}") if is_big else nullcontext():
        for stored in sorted(runs, key=lambda stored: position.get(stored.run.stage, len(position))):
            data = data_of(stored)
            stages.setdefault(stored.run.stage, Union()).absorb(data, partial(_local_path, project, stored, config))
    return stages


def _local_path(project: Project, stored: StoredRun, config: CoverageConfig, name: str) -> str | None:
    """The path of a measured file in this checkout, restoring the run's copy if needed. None if it is omitted."""
    measured, path = stored.run.coverage, project.root / name
    assert measured
    if name in measured.carried and text_digest(path, measured.masks.get(name, ())) != measured.sources[name]:
        if not config.report_filter()(os.path.realpath(path)):  # the patterns would not match the copy's path
            return None
        if text_digest(project.results / store.SOURCES / name) not in (None, measured.sources[name]):
            copy_name = f"{stored.folder.name}/{name}"  # another run measured another version
        else:
            copy_name = name
        return write_copy(project, config, copy_name, stored_copy(stored.folder, name) or b"")
    return _name_in_data(project, config, path)


def _name_in_data(project: Project, config: CoverageConfig, path: Path) -> str:
    return os.path.relpath(path, project.root) if config["run:relative_files"] else os.path.realpath(path)


def write_copy(project: Project, config: CoverageConfig, name: str, source: bytes) -> str:
    """Write a file for reports to read in place of the checkout's. Returns its name for the data."""
    steps = Path(os.path.relpath(project.root / name, project.root)).parts
    path = project.results.joinpath(store.SOURCES, *(step for step in steps if step != ".."))
    files.write_atomic(path, source)
    return _name_in_data(project, config, path)


def files_to_report(project: Project, config: CoverageConfig, union: Union) -> list[str]:
    """Copies are in the data only if their originals pass `omit` and `include`."""
    is_reported, copies = config.report_filter(), os.path.realpath(project.results / store.SOURCES) + os.sep
    paths = {name: os.path.realpath(project.root / name) for name in union.files}
    return sorted(name for name, path in paths.items() if path.startswith(copies) or is_reported(path))


def plugin_files(project: Project, config: CoverageConfig, runs: list[StoredRun]) -> dict[str, PluginFile]:
    """What the plugins said of the files that they trace, by their names in the merged data."""
    found = {}
    for stored in runs:
        measured = stored.run.coverage
        if not (measured and measured.plugins):
            continue
        for name, facts in measured.plugins.files.items():
            if name in measured.sources and (path := _local_path(project, stored, config, name)):
                found[path] = facts
    return found


def masked_sources(project: Project, runs: list[StoredRun]) -> dict[str, bytes]:
    """The redacted text of each source file that contains a secret, by real path."""
    chosen: dict[Path, tuple[Mask, ...]] = {}
    for measured in filter(None, (stored.run.coverage for stored in runs)):
        for name, masks in measured.masks.items():
            path = (project.root / name).resolve()
            if len(masks) > len(chosen.get(path, ())) and text_digest(path, masks) == measured.sources.get(name, ""):
                chosen[path] = masks
    return {str(path): read_source(path, masks) for path, masks in chosen.items()}


def union_of(stages: dict[str, Union]) -> Union:
    union = Union()
    for stage in stages.values():
        union.absorb(stage, str)
    return union


def copy_to_coverage_file(project: Project, data: Path, invoked_from: Path) -> None:
    """Copy the merged data to the file that COVERAGE_FILE names, if it is set."""
    if name := os.environ.get("COVERAGE_FILE"):
        target = (invoked_from / name).resolve()
        if target.is_relative_to(store.runs_folder(project)) or target.is_dir():
            raise StageError(f"COVERAGE_FILE must name a file outside the run folders, not {name}")
        files.write_atomic(target, data.read_bytes())
        console.say(f"copied the result to {name} (COVERAGE_FILE)")
