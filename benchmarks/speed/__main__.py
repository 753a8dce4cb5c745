"""Installs the product and its peers, runs the cases, and prints its tables for docs/measurements.md."""

import argparse
import os
import platform
import tempfile
from importlib.metadata import distributions
from pathlib import Path

from installed import install
from speed import failed_rank, ml, packing, peers, scale, sizes
from speed.timing import Bench

MODULES = (peers, sizes, ml, failed_rank, packing, scale)
TOOLS = ("nox", "uv", "coverage", "tox", "tox-uv", "hatch")


def main():
    names = [case.__name__ for module in MODULES for case in module.CASES]
    parser = argparse.ArgumentParser(prog="nox -s benchmark --")
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(names)}")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.cases) - set(names):
        parser.error(f"no such case: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory(prefix="benchmark-") as name:
        home = Path(name)
        bench = Bench(home, install(home / "tools", "pip", *TOOLS), options.rounds)
        found = distributions(path=list(map(str, home.glob("tools/lib/*/site-packages"))))
        versions = sorted(f"{one.name} {one.version}" for one in found if one.name in TOOLS)
        print(
            f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, "
            f"Python {platform.python_version()}, {', '.join(versions)}"
        )
        for module in MODULES:
            chosen = [case for case in module.CASES if case.__name__ in (options.cases or names)]
            if chosen:
                print(f"\n{module.HEADER}")
            for case in chosen:
                for row in case(bench):
                    print(row, flush=True)


main()
