"""Writes coverage.py's reports. Runs in Nox, or by path under a Python that can parse the source."""

import json
import os
import sys
import warnings
from typing import Any, TypedDict

REPLAYING_PLUGIN = "nox_stages_agent.tools.replay_plugins"
REPLAYING_TRACER = f"{REPLAYING_PLUGIN}.Replay"  # its name in a data file


class ReportSpec(TypedDict):
    data: str
    files: list[str]  # those of the data to report on
    outputs: dict[str, str]  # by kind: json, xml or html


class RenderRequest(TypedDict):
    config_file: str | None
    options: dict[str, Any]  # in place of the settings' own
    plugin_files: dict[str, Any]  # what the project's plugins said of the files that they trace
    reports: list[ReportSpec]


def render(request: RenderRequest) -> str:
    """Returns what went wrong, if anything."""
    from coverage.exceptions import ConfigError, CoverageException

    from nox_stages_agent.compat.coverage_internals import coverage_that_parses_once

    new_coverage = coverage_that_parses_once()
    # The data has this checkout's paths, and the files have been chosen.
    options: dict[str, Any] = request["options"] | {"paths": {}, "report:omit": [], "report:include": []}
    options |= {"run:plugins": [REPLAYING_PLUGIN], f"{REPLAYING_PLUGIN}:files": request["plugin_files"]}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for report in request["reports"]:
                measured = new_coverage(report["data"], config_file=request["config_file"] or True)
                for name, value in options.items():
                    measured.set_option(name, value)
                measured.load()
                outputs, files = report["outputs"], report["files"]
                if "json" in outputs:
                    measured.json_report(files, outfile=outputs["json"])
                if "xml" in outputs:
                    measured.xml_report(files, outfile=outputs["xml"])
                if "html" in outputs:
                    measured.html_report(files, directory=outputs["html"])
                measured.get_data().close()
    except (ConfigError, CoverageException) as error:
        return str(error)
    return ""


if __name__ == "__main__":
    sys.path[0] = os.path.dirname(os.path.dirname(sys.path[0]))
    with open(sys.argv[1], encoding="utf-8") as file:
        print("\n" + json.dumps(render(json.load(file))))
