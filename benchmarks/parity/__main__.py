"""Runs each suite on both sides, and prints its table for docs/measurements.md and every test that differs."""

import argparse
import os
import platform
import signal
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from textwrap import indent

from installed import install
from parity import outcomes
from parity.checkout import Checkout
from parity.suites import SUITES

HEADER = "| Suite | Passed | Failed | Skipped or xfailed | Differ | Flaky | pytest | Stage |\n|---|" + "---:|" * 7


def timed(run, files):
    began = time.monotonic()
    return run(files), f"{time.monotonic() - began:.0f} s"


def describe(label, test, plain_runs, staged_runs):
    lines = [f"{label}: {test}"]
    for side, runs in (("pytest", plain_runs), ("stage", staged_runs)):
        lines.append(f"  {side}: {', then '.join(run.outcome(test) for run in runs)}")
        messages = dict.fromkeys(filter(None, (run.messages.get(test) for run in runs)))
        lines += [indent(message[:1500], "    ") for message in messages]
    return "\n".join(lines)


def compare(suite, checkout):
    """Returns the suite's row, what to print below the table, and whether the two sides agree."""
    plain, plain_time = timed(checkout.run_plain, suite.files)
    staged, staged_time = timed(checkout.run_staged, suite.files)
    runs, notes, different = ([plain], [staged]), [], []
    suspects = outcomes.differing(plain, staged)
    if empty := not (plain.count("passed", "failed") and staged.count("passed", "failed")):
        notes.append(describe(f"{suite.name} ran no tests", outcomes.SESSION, *runs))
        different = suspects
    elif suspects:
        # Whole files, since a difference may depend on the tests that came before.
        files = outcomes.files_holding(suspects, suite.files)
        runs = [plain, checkout.run_plain(files)], [staged, checkout.run_staged(files)]
        different = [test for test in suspects if outcomes.always_differs(test, *runs)]
        for test in suspects:
            notes.append(describe(f"{suite.name} {'differs' if test in different else 'is flaky'}", test, *runs))
    cells = [
        f"{suite.name} {suite.version or platform.python_version()}",
        *(plain.count("passed"), plain.count("failed"), plain.count("skipped", "xfailed")),
        *(len(different), len(suspects) - len(different), plain_time, staged_time),
    ]
    return f"| {' | '.join(map(str, cells))} |", notes, not (empty or different)


def main():
    names = [suite.name for suite in SUITES]
    parser = argparse.ArgumentParser(prog="nox -s parity --")
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(names)}")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the suites and logs in this new folder")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(names):
        parser.error(f"no such suite: {', '.join(sorted(unknown))}. Choose from {', '.join(names)}")
    if options.keep and options.keep.exists():
        parser.error(f"{options.keep} exists. Name a new folder")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and so would plain pytest
    notes, all_agree = [], True
    with nullcontext(options.keep) if options.keep else tempfile.TemporaryDirectory(prefix="parity-") as name:
        home = Path(name).resolve()
        tools = install(home / "tools", "pip")
        print(f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, Python {platform.python_version()}")
        print(f"\n{HEADER}", flush=True)
        for suite in SUITES:
            if suite.name in (options.suites or names):
                row, found, agrees = compare(suite, Checkout(suite, home / suite.name, tools))
                print(row, flush=True)
                notes += found
                all_agree &= agrees
    for note in notes:
        print(f"\n{note}")
    return not all_agree


sys.exit(main())
