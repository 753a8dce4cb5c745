"""Writes the reports in coverage.py's own formats, and reads the numbers back from them."""

from pathlib import Path

import msgspec

from nox_stages.coverage_data.sources import text_digest
from nox_stages.coverage_data.union import Union
from nox_stages.plan.invocation import Invocation
from nox_stages.report import combine, packages, rendering
from nox_stages.report.inspection import StoredRun
from nox_stages.report.packages import FileReport, JsonReport, LineCounts
from nox_stages.results import store
from nox_stages.util import files, fingerprint
from nox_stages.util.errors import StageError
from nox_stages_agent.tools.render import RenderRequest, ReportSpec


class Figures(msgspec.Struct, frozen=True, kw_only=True):
    """The coverage numbers that the summary, the page and the thresholds use."""

    union: JsonReport
    stages: dict[str, dict[str, FileReport]]  # in the order of the settings
    masked: dict[str, str]  # the text to show for files that contain a secret, by real path
    total: LineCounts
    some_have_branches: bool
    fail_under: float  # from pytest-cov's options or the project's coverage settings
    precision: int


def write_reports(invocation: Invocation, measured: list[StoredRun], folder: Path) -> Figures:
    stages = combine.by_stage(invocation.project, measured)
    union = combine.union_of(stages)
    outputs = {"json": folder / "coverage.json", "xml": folder / "coverage.xml", "html": folder / "html"}
    stage_reports = {name: folder / "stages" / f"{name}.json" for name in stages}
    project, runs = invocation.project, [stored.run for stored in measured]
    masked = combine.masked_sources(project, measured)
    before = _versions(project.root, union)
    texts = {name: _text_digest(project.root / name, masked) for name in union.files}

    def spec(own: Union, data: Path, wanted: dict[str, Path], *, optional: bool) -> ReportSpec:
        if not data.exists():
            own.write(data)
        digests = {name: f"{texts[name]} {digest}" for name, digest in own.digests().items()}
        paths = {kind: str(path) for kind, path in wanted.items()}
        return ReportSpec(data=str(data), digests=digests, outputs=paths, optional=optional)

    specs = [spec(union, folder / store.DATA, outputs, optional=False)]
    for name, path in stage_reports.items():
        data = path.with_suffix(".db") if len(stages) > 1 else folder / store.DATA
        specs.append(spec(stages[name], data, {"json": path}, optional=True))

    config = combine.coverage_config(invocation.project, measured)
    patterns = {name: config.patterns(name) for name in ("report:omit", "report:include") if config.folder != "."}
    request = RenderRequest(
        config_file=combine.config_file(measured),
        patterns=patterns,
        reports=specs,
        masked=masked,
        pieces=str(project.work_dir / "coverage-pieces.db"),
    )
    try:
        rendered = rendering.render(invocation, runs, request, len(union.files))
    finally:
        if saved := [name for name, _ in _versions(project.root, union).items() ^ before.items()]:
            files.remove(Path(request["pieces"]))  # it may have parts of one text under the digest of another
            raise StageError(f"{min(saved)} changed while the report was being written. Run the stages again.")
    for leftover in (*folder.glob("stages/*.db"), folder / "html/.gitignore"):
        files.remove(leftover)

    union_report = packages.read(outputs["json"])
    by_stage = {name: packages.read(path).files if path.exists() else {} for name, path in stage_reports.items()}
    thresholds = (run.coverage.fail_under for run in runs if run.coverage)
    return Figures(
        union=union_report,
        stages=by_stage,
        masked=masked,
        total=packages.count_lines(union_report.files, list(by_stage.values())),
        some_have_branches=any(stage.has_branches for stage in stages.values()),
        fail_under=next((value for value in thresholds if value is not None), rendered["fail_under"]),
        precision=rendered["precision"],
    )


def _versions(root: Path, union: Union) -> dict[str, fingerprint.Fingerprint]:
    return fingerprint.of_files(root, union.files, digest=lambda _: "")


def _text_digest(path: Path, masked: dict[str, str]) -> str | None:
    text = masked.get(str(path.resolve())) if masked else None
    return files.digest(text.encode(errors="surrogatepass")) if text else text_digest(path)
