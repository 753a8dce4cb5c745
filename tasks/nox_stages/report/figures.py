"""Writes the reports in coverage.py's own formats, and reads the numbers back from them."""

import json
import os
import sys
from pathlib import Path

import coverage
import msgspec

from nox_stages.coverage_data.sources import decode, text_digest
from nox_stages.coverage_data.union import Union
from nox_stages.plan.invocation import Invocation
from nox_stages.report import combine, missing_plugins, packages, pieces, rendering
from nox_stages.report.inspection import StoredRun
from nox_stages.report.packages import FileReport, JsonReport, LineCounts
from nox_stages.results import store
from nox_stages.util import files, fingerprint
from nox_stages.util.errors import StageError
from nox_stages.util.version import __version__
from nox_stages_agent.tools.render import REPLAYING_TRACER, RenderRequest, ReportSpec

_JSON = "coverage.json"


class Figures(msgspec.Struct, frozen=True, kw_only=True):
    """The coverage numbers that the summary, the page and the thresholds use."""

    union: JsonReport
    stages: dict[str, dict[str, FileReport]]  # in the order of the settings
    masked: dict[str, bytes]  # the source to show for files that contain a secret, by real path
    total: LineCounts
    some_have_branches: bool
    fail_under: float  # from pytest-cov's options or the project's coverage settings
    precision: int


class _Reports:
    """coverage.py's reports on some runs."""

    def __init__(self, invocation: Invocation, measured: list[StoredRun], folder: Path) -> None:
        self._invocation, self._measured, self._folder = invocation, measured, folder
        self._project = project = invocation.project
        self.config = combine.coverage_config(project, measured)
        self.stages = combine.by_stage(project, measured)
        self.union = combine.union_of(self.stages)
        self.masked = combine.masked_sources(project, measured)
        self._plugin_files = combine.plugin_files(project, self.config, measured)

    def write(self) -> None:
        """They are taken from the last report if nothing that they depend on has changed."""
        before, kept_path = self._versions(), self._project.work_dir / "coverage-reports.db"
        with pieces.kept_in(kept_path) as kept:
            inputs = self._inputs()
            if packed := kept.find(inputs):
                _unpack(packed, self._folder)
                return
            try:
                may_keep = self._render()
            finally:
                if saved := [name for name, _ in self._versions().items() ^ before.items()]:
                    raise StageError(f"{min(saved)} changed while the report was being written. Run the stages again.")
            if may_keep:
                kept.keep(inputs, _pack(self._folder))

    def _versions(self) -> dict[str, fingerprint.Fingerprint]:
        return fingerprint.of_files(self._project.root, self.union.files, digest=lambda _: "")

    def _inputs(self) -> object:
        texts = {name: text_digest(self._project.root / name) for name in sorted(self.union.files)}
        data = {name: stage.digest() for name, stage in self.stages.items()}
        pythons = sorted({stored.run.inputs.python_version for stored in self._measured})
        tools = [__version__, coverage.__version__, sys.version, pythons, self._invocation.policy.no_venv]
        return [texts, data, self.masked, self._plugin_files, self.config.report_inputs(), tools, os.getcwd()]

    def _render(self) -> bool:
        """Returns False if the right Python was not at hand."""
        folder = self._folder
        self.union.write(folder / store.DATA)
        chosen = combine.files_to_report(self._project, self.config, self.union)
        if not chosen:
            raise rendering.failure("No data to report")
        specs = [
            self._spec(self.union, chosen, json=folder / _JSON, xml=folder / "coverage.xml"),
            self._spec_for_html(chosen),
        ]
        for name, stage in self.stages.items():
            if own := [path for path in chosen if path in stage.files]:
                data = stage if len(self.stages) > 1 else self.union
                specs.append(self._spec(data, own, json=folder / "stages" / f"{name}.json"))
        request = RenderRequest(
            config_file=combine.config_file(self._measured),
            options=self.config.changed_by_plugins,
            plugin_files=msgspec.to_builtins(self._plugin_files),
            reports=specs,
        )
        runs = [stored.run for stored in self._measured]
        used_right_python = rendering.render(self._invocation, runs, request, len(chosen))
        for leftover in (*folder.glob("stages/*.db"), folder / "html/.gitignore"):
            files.remove(leftover)
        for report in (folder / _JSON, *folder.glob("stages/*.json")) if self.masked else ():
            self._drop_secret_names(report)
        return used_right_python

    def _spec(self, data: Union, chosen: list[str], **outputs: Path) -> ReportSpec:
        path = self._folder / store.DATA
        if data is not self.union or any(data.files.values()):
            path = self._folder / "stages" / f"{len(list(self._folder.glob('stages/*.db')))}.db"
            data.write(path, tracer=REPLAYING_TRACER)
        return ReportSpec(data=str(path), files=chosen, outputs={kind: str(path) for kind, path in outputs.items()})

    def _spec_for_html(self, chosen: list[str]) -> ReportSpec:
        """The pages show source. For a file with a secret, coverage.py is given a masked copy, and not the file."""
        copies = {}
        for name in chosen if self.masked else ():
            if source := self._masked_source(name):
                copies[name] = combine.write_copy(self._project, self.config, name, source)
        data = self.union
        if copies:
            data = Union()
            data.absorb(self.union, lambda name: copies.get(name, name))
            traced = copies.keys() & self._plugin_files.keys()
            self._plugin_files |= {copies[name]: self._plugin_files[name] for name in traced}
        return self._spec(data, [copies.get(name, name) for name in chosen], html=self._folder / "html")

    def _masked_source(self, name: str) -> bytes | None:
        return self.masked.get(str((self._project.root / name).resolve()))

    def _drop_secret_names(self, path: Path) -> None:
        """The only source in a JSON report is the names of functions and classes."""
        report = json.loads(path.read_bytes())
        for name, file in report["files"].items():
            if source := self._masked_source(name):
                text = decode(source)
                for regions in (file.get("functions", {}), file.get("classes", {})):
                    for region in list(regions):
                        if not all(part in text for part in region.split(".")):
                            del regions[region]
        files.write_atomic(path, json.dumps(report, indent=4 if self.config["json:pretty_print"] else None))


def _pack(folder: Path) -> bytes:
    paths = filter(Path.is_file, folder.rglob("*"))
    return msgspec.msgpack.encode({os.fsencode(path.relative_to(folder)): path.read_bytes() for path in paths})


def _unpack(packed: bytes, folder: Path) -> None:
    for name, contents in msgspec.msgpack.decode(packed, type=dict[bytes, bytes]).items():
        path = folder / os.fsdecode(name)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(contents)


def write_reports(invocation: Invocation, measured: list[StoredRun], folder: Path) -> Figures:
    reports = _Reports(invocation, missing_plugins.completed(invocation, measured), folder)
    reports.write()
    union = packages.read(folder / _JSON)
    stage_reports = {name: folder / "stages" / f"{name}.json" for name in reports.stages}
    by_stage = {name: packages.read(path).files if path.exists() else {} for name, path in stage_reports.items()}
    thresholds = (stored.run.coverage.fail_under for stored in measured if stored.run.coverage)
    return Figures(
        union=union,
        stages=by_stage,
        masked=reports.masked,
        total=packages.count_lines(union.files, list(by_stage.values())),
        some_have_branches=any(stage.has_branches for stage in reports.stages.values()),
        fail_under=next((value for value in thresholds if value is not None), reports.config["report:fail_under"]),
        precision=reports.config["report:precision"],
    )
