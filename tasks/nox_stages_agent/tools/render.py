"""Writes coverage.py's reports. Runs in Nox, or by path under a Python that can parse the source."""

import json
import os
import sys
import warnings
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any, TypedDict

NEWEST_KNOWN = (7, 18)  # of coverage.py, to `reporters.py`


class ReportSpec(TypedDict):
    data: str
    digests: dict[str, str]  # of each file's text and data
    outputs: dict[str, str]  # by kind: json, xml or html
    optional: bool  # whether the settings may leave it without a file to report on


class RenderRequest(TypedDict):
    config_file: str | None
    patterns: dict[str, list[str]]  # in place of the settings' own, which start from another folder
    reports: list[ReportSpec]
    masked: dict[str, str]  # the text to show for files that contain a secret, by real path
    pieces: str  # the file in which the parts of the last reports are kept


class RenderResult(TypedDict):
    error: str
    fail_under: float
    precision: int


def _reusing(measured: Any, kept: Any, digests: dict[str, str]) -> AbstractContextManager[None]:
    """What a plugin's reports depend on is not known."""
    import coverage

    if coverage.version_info[:2] > NEWEST_KNOWN or measured.config.plugins:
        return nullcontext()
    from nox_stages_agent.tools.reporters import reusing

    return reusing(measured, kept, digests)


def render(request: RenderRequest) -> RenderResult:
    import coverage
    from coverage.exceptions import ConfigError, CoverageException, NoDataError

    from nox_stages_agent import pieces

    masked = request["masked"]
    parsed: dict[str, Any] = {}  # each report would parse every file again

    class Coverage(coverage.Coverage):
        def _get_file_reporter(self, morf: Any) -> Any:
            if morf in parsed:
                return parsed[morf]
            reporter: Any = super()._get_file_reporter(morf)
            if masked and (text := masked.get(os.path.realpath(reporter.filename))):
                reporter.source = lambda: text
            if not self.config.plugins:  # whose files may differ between stages
                reporter.code_regions = cache(reporter.code_regions)
                parsed[morf] = reporter
            return reporter

    result = RenderResult(error="", fail_under=0, precision=0)
    with warnings.catch_warnings(), pieces.kept_in(request["pieces"]) as kept:
        warnings.simplefilter("ignore")
        for report in request["reports"]:
            try:
                measured = Coverage(report["data"], config_file=request["config_file"] or True)
                measured.set_option("paths", {})  # the data already has this checkout's paths
                for name, patterns in request["patterns"].items():
                    measured.set_option(name, patterns)
                measured.load()
                result["fail_under"], result["precision"] = measured.config.fail_under, measured.config.precision
                with _reusing(measured, kept, report["digests"]):
                    for kind, target in report["outputs"].items():
                        getattr(measured, f"{kind}_report")(**{"directory" if kind == "html" else "outfile": target})
            except (ConfigError, CoverageException, ImportError) as error:
                if not (report["optional"] and isinstance(error, NoDataError)):
                    result["error"] = str(error)
                    break
    return result


if __name__ == "__main__":
    sys.path[0] = os.path.dirname(os.path.dirname(sys.path[0]))
    __import__("nox_stages_agent")
    sys.path[0] = os.getcwd()  # for coverage plugins that live in the project
    with open(sys.argv[1], encoding="utf-8") as file:
        print("\n" + json.dumps(render(json.load(file))))
