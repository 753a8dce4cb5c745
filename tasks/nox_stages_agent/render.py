"""Writes coverage.py's reports. Runs in Nox, or by path under a Python that can parse the source."""

import json
import os
import sys
import warnings
from typing import TypedDict


class Wanted(TypedDict):
    data: str
    outputs: dict[str, str]  # by kind: json, xml or html
    optional: bool  # whether the settings may leave it without a file to report on


class Order(TypedDict):
    config_file: str | None
    reports: list[Wanted]


class Answer(TypedDict):
    error: str
    fail_under: float
    precision: int


def render(order: Order) -> Answer:
    import coverage
    from coverage.exceptions import ConfigError, CoverageException, NoDataError

    answer = Answer(error="", fail_under=0, precision=0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for report in order["reports"]:
            try:
                measured = coverage.Coverage(report["data"], config_file=order["config_file"] or True)
                measured.set_option("paths", {})  # the data already holds this checkout's paths
                measured.load()
                answer["fail_under"], answer["precision"] = measured.config.fail_under, measured.config.precision
                for kind, target in report["outputs"].items():
                    if kind == "html":
                        measured.html_report(directory=target)
                    else:
                        getattr(measured, f"{kind}_report")(outfile=target)
            except (ConfigError, CoverageException, ImportError) as error:
                if not (report["optional"] and isinstance(error, NoDataError)):
                    answer["error"] = str(error)
                    break
    return answer


if __name__ == "__main__":
    sys.path[0] = os.getcwd()  # for coverage plugins that live in the project
    print("\n" + json.dumps(render(json.loads(sys.argv[1]))))
