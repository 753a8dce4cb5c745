"""Writes coverage.py's reports. Runs in Nox, or by path under a Python that can parse the source."""

import json
import os
import sys
import warnings
from typing import Any


def render(order: dict[str, Any]) -> dict[str, Any]:
    """Write each of `order["reports"]`. Returns the project's threshold and precision, or an error."""
    import coverage

    result: dict[str, Any] = {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for report in order["reports"]:
            try:
                measured = coverage.Coverage(report["data"], config_file=order["config_file"] or True)
                measured.set_option("paths", {})  # the data already holds this checkout's paths
                measured.load()
                result = {name: measured.get_option(f"report:{name}") for name in ("fail_under", "precision")}
                for kind, target in report["outputs"].items():
                    if kind == "html":
                        measured.html_report(directory=target)
                    else:
                        getattr(measured, f"{kind}_report")(outfile=target)
            except (coverage.CoverageException, ImportError) as error:
                if not (report["optional"] and isinstance(error, coverage.exceptions.NoDataError)):
                    return {"error": str(error)}
    return result


if __name__ == "__main__":
    sys.path[0] = os.getcwd()  # for coverage plugins that live in the project
    print("\n" + json.dumps(render(json.loads(sys.argv[1]))))
