"""Prints its tables for docs/measurements.md."""

import argparse
import os
import platform
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from itertools import chain
from pathlib import Path

from affected import commits, costs, mutations
from affected.subjects import SUBJECTS, Checkout, clone
from installed import install

CASES = ["mutations", "recording", "size"]


def run_mutations(options, subjects, home, tools):
    def run(subject):
        folder = home / subject.name
        root = None if subject.version else clone(options.checkout, folder)
        checkout = Checkout(subject, folder, tools, root=root)
        size, some = mutations.run(checkout, options.seed, options.count or subject.mutations, options.run_every)
        title = (
            f"{subject.name} {subject.version or checkout.project.git('rev-parse', '--short', 'HEAD')}"
            + f", {subject.ranks} ranks" * bool(subject.ranks)
        )
        return title, size, some

    print(f"\n{mutations.HEADER}", flush=True)
    total, trials = 0, []
    with ThreadPoolExecutor(os.cpu_count()) as lanes:
        with_ranks = [run(one) for one in subjects if one.ranks]  # alone, since waiting ranks spin
        for title, size, some in chain(with_ranks, lanes.map(run, [one for one in subjects if not one.ranks])):
            print(mutations.row(title, size, some), flush=True)
            total, trials = total + size, trials + some
    print(mutations.row("all", total, trials))
    return any(trial.affected.missed for trial in trials)


def run_recording(options, subjects, home, tools):
    print(f"\n{costs.RECORDING_HEADER}", flush=True)
    for python in options.python or [platform.python_version()]:
        for subject in (subject for subject in subjects if subject.version and not subject.ranks):
            checkout = Checkout(subject, home / f"{subject.name}-{python}", tools, python=python)
            print(costs.recording(checkout, python), flush=True)


def main():
    names = [subject.name for subject in SUBJECTS]
    parser = argparse.ArgumentParser(prog="nox -s benchmark-affected --")
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; all, unless --history is given")
    parser.add_argument("--project", action="append", choices=names, help="only this one")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, help="mutations for each project, or commits")
    parser.add_argument("--run-every", type=int, default=10, metavar="N", help="really run the stage for every Nth")
    parser.add_argument("--python", action="append", metavar="VERSION", help="time the recording on this one")
    parser.add_argument("--history", nargs=2, metavar=("REPOSITORY", "SOURCE"), help="follow its last 50 commits")
    parser.add_argument("--requirement", action="append", default=[], help="what that repository's tests need")
    parser.add_argument(
        "--checkout", metavar="REPOSITORY", help="of tensordict, which has no sdist; else it is left out"
    )
    parser.add_argument("--ignore", action="append", default=[], metavar="FILE", help="of that repository's tests")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the projects in this new folder")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(sorted(unknown))}. Choose from {', '.join(CASES)}")
    cases = options.cases or ([] if options.history else CASES)
    subjects = [subject for subject in SUBJECTS if subject.name in (options.project or names)]
    subjects = [subject for subject in subjects if subject.version or options.checkout]
    with nullcontext(options.keep) if options.keep else tempfile.TemporaryDirectory(prefix="affected-") as name:
        home = Path(name).resolve()
        tools = install(home / "tools", "pip")
        has_missed = "mutations" in cases and run_mutations(options, subjects, home, tools)
        if "recording" in cases:
            run_recording(options, subjects, home, tools)
        if "size" in cases:
            print(f"\n{costs.SIZE_HEADER}", *costs.size(home / "size", tools), sep="\n")
        if options.history:
            row = commits.run(
                *options.history, options.requirement, options.ignore, options.count or 50, home / "history", tools
            )
            print(f"\n{commits.HEADER}\n{row}")
    return has_missed


sys.exit(main())
