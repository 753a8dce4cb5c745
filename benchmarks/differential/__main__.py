"""`nox -s differential`: many cases, and their table for docs/measurements.md."""

import argparse
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from differential import cases
from projects import Project


def run_lane(folder, seeds):
    project, counts = Project(folder), Counter()
    project.env.pop("PYTHONDONTWRITEBYTECODE", None)
    for seed in seeds:
        case, is_sound, wrong = cases.judge(project, seed)
        counts.update((row, "wrong" if wrong else is_sound) for row in (*case.mix.split(", "), "all"))
        print(f"seed {seed}: {wrong or ('green' if is_sound else 'red')}", file=sys.stderr, flush=True)
    return counts


def main():
    parser = argparse.ArgumentParser(prog="nox -s differential --")
    parser.add_argument("--cases", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1, help="the first case's; each later one adds 1")
    parser.add_argument("--lanes", type=int, default=2, help="cases that run side by side")
    options = parser.parse_args()
    seeds = iter(range(options.seed, options.seed + options.cases))
    with tempfile.TemporaryDirectory(prefix="differential-") as home, ThreadPoolExecutor(options.lanes) as pool:
        lanes = [pool.submit(run_lane, Path(home, f"lane-{n}"), seeds) for n in range(options.lanes)]
        counts = sum((lane.result() for lane in lanes), Counter())
    print("| Cases with | Rightly green | Rightly red | Wrong |\n|---|---:|---:|---:|")
    for row in (*cases.MODES, "retries", "list", "shards", "random order", "all"):
        print(f"| {row} | {counts[row, True]} | {counts[row, False]} | {counts[row, 'wrong']} |")
    return bool(counts["all", "wrong"])


sys.exit(main())
