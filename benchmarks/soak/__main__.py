"""Shares the runs out between lanes, and prints its table for docs/measurements.md."""

import argparse
import os
import random
import signal
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from installed import install
from soak import faults
from soak.forked import PreloadLane, WatchLane
from soak.lane import PROMISES, Lane
from soak.packed import PackedLane

CASES = {case.name: case for case in (Lane, PackedLane, PreloadLane, WatchLane)}


def run_lane(lane, numbers, seed, only):
    results = []
    with lane.on_a_small_disk() as with_disk:
        lane.learn_what_is_right()
        # Every fault comes once before any comes twice.
        deck = faults.all_faults(lane.victims, with_disk, lane.can_use_hosts and "STAGES_TEST_HOSTS" in os.environ)
        deck = [fault for fault in deck if only in (None, fault[1])]
        random.Random(seed).shuffle(deck)
        for number in numbers if deck else ():
            fault = deck[number % len(deck)]
            green, broken, output = lane.suffer(fault, f"{seed}-{number}")
            results.append(((fault[1], f"under `{lane.name}`", "all"), green, broken))
            told = f"BROKEN: {', '.join(broken)}\n{output}" if broken else "green" if green else "red"
            print(f"{lane.name} {number}: {' '.join(fault)}: {told}", file=sys.stderr, flush=True)
        lane.end()
    return results


def print_table(results):
    print(f"| Struck | Runs | Rightly red | Rightly green | {' | '.join(PROMISES)} |")
    print("|---|" + "---:|" * (3 + len(PROMISES)))
    for victim in (*faults.VICTIMS, "disk", "link", *(f"under `{name}`" for name in CASES), "all"):
        if not (ours := [(green, broken) for rows, green, broken in results if victim in rows]):
            continue
        sound = Counter(green for green, broken in ours if not broken)
        counts = [
            len(ours),
            sound[False],
            sound[True],
            *(sum(promise in broken for _, broken in ours) for promise in PROMISES),
        ]
        print(f"| {victim} | {' | '.join(map(str, counts))} |")


def main():
    parser = argparse.ArgumentParser(prog="nox -s soak --")
    parser.add_argument("--runs", type=int, default=70, help="of each case")
    parser.add_argument("--case", choices=CASES, action="append", help="how the example runs")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--lanes", type=int, default=2, help="copies of the example that run side by side")
    parser.add_argument("--only", choices=(*faults.VICTIMS, "disk", "link"), help="what to strike")
    options = parser.parse_args()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and so would `watch`
    with tempfile.TemporaryDirectory(prefix="soak-") as name, ThreadPoolExecutor(options.lanes) as pool:
        home = Path(name)
        nox = [install(home / "tools") / "nox"]
        lanes = []
        for case in dict.fromkeys(options.case or CASES):
            numbers = iter(range(options.runs))
            for n in range(options.lanes):
                lane = CASES[case](home / f"{case}-{n}", nox)
                lanes.append(pool.submit(run_lane, lane, numbers, options.seed, options.only))
        results = [result for lane in lanes for result in lane.result()]
    if not results:
        sys.exit("there is nothing of that kind to strike here")
    print_table(results)
    return any(broken for _, _, broken in results)


sys.exit(main())
