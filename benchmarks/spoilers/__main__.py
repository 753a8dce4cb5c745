"""`nox -s spoilers`: many cases, and a table of how many were found, and in how many launches."""

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import mean

from projects import Project
from spoilers import cases, suites


def row(title, results):
    found = [case for case in results if not case.wrong]
    if not found:
        return f"| {title} | 0 of {len(results)} | | | |"
    launches, beyond = [case.launches for case in found], [case.launches - case.log2 for case in found]
    return f"| {title} | {len(found)} of {len(results)} | {mean(launches):.1f} | {max(launches)} | {mean(beyond):.1f} |"


def main():
    parser = argparse.ArgumentParser(prog="nox -s spoilers --")
    parser.add_argument("--cases", type=int, default=50)
    parser.add_argument("--seed", type=int, default=1, help="the first case's; each later one adds 1")
    options = parser.parse_args()
    results = []
    with tempfile.TemporaryDirectory(prefix="spoilers-") as home:
        project = Project(Path(home, "project"))
        project.env.pop("PYTHONDONTWRITEBYTECODE", None)
        for seed in range(options.seed, options.seed + options.cases):
            results.append(case := cases.judge(project, seed))
            outcome = case.wrong or f"found in {case.launches} launches, with log2(n) = {case.log2:.1f}"
            what = f"{case.suite.mode}; {case.suite.shape}; {case.suite.state}"
            print(f"seed {seed} ({what}): {outcome}", file=sys.stderr, flush=True)
    print("| Cases | Found | Launches, mean | Most | Mean beyond log2(n) |\n|---|---:|---:|---:|---:|")
    for shape in dict.fromkeys(suites.SHAPES):
        print(row(f"Spoiler: {shape}", [case for case in results if case.suite.shape == shape]))
    for mode in suites.MODES:
        print(row(f"Stage: {mode}", [case for case in results if case.suite.mode == mode]))
    print(row("All", results))
    return any(case.wrong for case in results)


sys.exit(main())
