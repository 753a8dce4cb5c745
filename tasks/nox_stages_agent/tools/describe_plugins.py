"""Asks the project's coverage.py plugins all that a report would, so that it can be written where they are absent.

The arguments are a file with the request, and one for the answer.
"""

import json
import os
import sys
from copy import deepcopy
from typing import Any, TypedDict


class PluginRequest(TypedDict):
    config_file: str | None
    options: list[str]
    tracers: dict[str, str]  # the plugin that traces each file


def _describe_file(reporter: Any) -> dict[str, Any]:
    line_numbers = range(1, len(reporter.source().splitlines()) + 1)
    translations = {line: sorted(reporter.translate_lines([line])) for line in line_numbers}
    return {
        "lines": sorted(reporter.lines()),
        "excluded_lines": sorted(reporter.excluded_lines()),
        "no_branch_lines": sorted(reporter.no_branch_lines()),
        "arcs": sorted(reporter.arcs()),
        "exit_counts": sorted(reporter.exit_counts().items()),
        "translations": [(line, lines) for line, lines in translations.items() if lines != [line]],
    }


def describe(request: PluginRequest) -> dict[str, Any]:
    import coverage

    from nox_stages_agent.compat.coverage_internals import plugins_reporter

    measured = coverage.Coverage(data_file=None, config_file=request["config_file"] or True)
    measured.set_option("run:relative_files", False)
    before = {name: deepcopy(measured.get_option(name)) for name in request["options"]}
    data = measured.get_data()  # loads the plugins
    after = {name: measured.get_option(name) for name in before}
    data.add_lines({path: [] for path in request["tracers"]})
    data.add_file_tracers(request["tracers"])
    files = {}
    for path in request["tracers"]:
        try:
            if reporter := plugins_reporter(measured, path):
                files[path] = _describe_file(reporter)
        except Exception as error:  # it matters only if the file is reported on
            files[path] = {"error": f"{type(error).__name__}: {error}"}
    options = {name: (before[name], after[name]) for name in before if before[name] != after[name]}
    return {"options": options, "files": files}


if __name__ == "__main__":
    sys.path[0] = os.path.dirname(os.path.dirname(sys.path[0]))
    __import__("nox_stages_agent")
    sys.path[0] = os.getcwd()  # for plugins that live in the project
    with open(sys.argv[1], encoding="utf-8") as file:
        answer = describe(json.load(file))
    with open(sys.argv[2], "w", encoding="utf-8") as file:
        json.dump(answer, file, default=list)
