"""Applies seeded mutations one at a time, and holds what each tool leaves out against a full run of plain pytest."""

import os
import shutil
import sys
from collections import namedtuple
from contextlib import contextmanager
from statistics import mean, median

from affected.mutants import in_random_order, mutants_of
from affected.subjects import ISOLATED, ONE_PROCESS, TimedOut, junit_name

HEADER = (
    "| Project | Tests | Mutations | That break a test | Affected: missed | share | time saved "
    "| Quick: missed | share | testmon: missed | share | Choosing |\n|---|" + "---:|" * 11
)
# `missed` are the failing tests that a tool left out, and `share` is that of the suite's time which it chose.
Choice = namedtuple("Choice", "missed share")
# `saved` is the share of a full isolated run's whole time, and `choosing` the seconds of `explain`.
Trial = namedtuple("Trial", "is_in_function breaks affected quick testmon saved choosing")


@contextmanager
def applied(mutant):
    original = mutant.path.read_bytes()
    lines = original.splitlines(keepends=True)
    lines[mutant.line - 1] = mutant.text

    def save(text):
        mutant.path.write_bytes(text)
        for cached in mutant.path.parent.glob(f"__pycache__/{mutant.path.stem}.*"):  # for plain pytest's sake
            cached.unlink()

    save(b"".join(lines))
    try:
        yield
    finally:
        save(original)


class Trials:
    def __init__(self, checkout):
        self._checkout, folder = checkout, checkout.folder
        self._results, self._kept = checkout.project.root / "stage-results", folder / "kept"
        self._has_testmon = not checkout.subject.ranks  # ranks would share its one database
        self._baseline = checkout.pytest()
        self._limit = 10 + 3 * checkout.seconds
        # JUnit rounds to milliseconds, which is most of a test here.
        recorded = checkout.stage(ONE_PROCESS, "--stage-quick")
        self._seconds = {name: max(test["duration"], 1e-4) for name, test in recorded.items()}
        checkout.nox("-s", "coverage-report")
        self._coverage = checkout.project.report()["files"]
        checkout.stage(ISOLATED, "--stage-affected")
        shutil.rmtree(self._results / "report")
        shutil.copytree(self._results, self._kept / "results")
        if self._has_testmon:
            checkout.pytest("--testmon")
            self._has_testmon = checkout.status in (0, 1)  # it may crash
            (self._kept / "testmon").mkdir()
            for path in folder.glob("testmon*"):
                shutil.copy(path, self._kept / "testmon")
        self.size = len(self._seconds)

    def candidates(self, seed):
        root, found = self._checkout.project.root, []
        for name, file in sorted(self._coverage.items()):
            if "/tests/" not in name and name.endswith(".py"):
                found += mutants_of(root / name, set(file["executed_lines"]))
        return in_random_order(found, seed)

    def _restore(self):
        shutil.rmtree(self._results)
        shutil.copytree(self._kept / "results", self._results)
        for path in self._checkout.folder.glob("testmon*"):
            path.unlink()
        for path in self._kept.glob("testmon/*"):
            shutil.copy(path, self._checkout.folder)

    def _choice(self, failing, chosen):
        left_out = set() if chosen is None else self._seconds.keys() - chosen
        saved = sum(self._seconds[test] for test in left_out)
        return Choice(sorted(failing & left_out), 1 - saved / sum(self._seconds.values()))

    def _testmon(self):
        checkout = self._checkout
        checkout.pytest("--testmon", "--collect-only", "--verbosity=-1")
        chosen = {junit_name(line) for line in checkout.output.splitlines() if "::" in line}
        return chosen if checkout.status in (0, 1, 5) else None  # a suite that cannot start is red, which is no miss

    def _time_saved(self, chosen):
        tests = self._checkout.stage(ISOLATED, "--stage-affected", limit=3600)
        reused = {name for name, test in tests.items() if test.get("reused")}
        assert not reused & (tests.keys() if chosen is None else chosen), "the stage reused what `explain` chose"
        seconds = self._checkout.seconds
        self._checkout.stage(ISOLATED, limit=3600)  # at once, so that a slow minute of the machine hits both alike
        return 1 - seconds / self._checkout.seconds

    def run(self, mutant, *, runs_the_stage):
        """Raises `TimedOut` if the mutation makes the full run hang."""
        checkout = self._checkout
        self._restore()
        with applied(mutant):
            full = checkout.pytest(limit=self._limit)
            failing = {test for test, outcome in full.items() if outcome == "failed" != self._baseline.get(test)}
            failing = failing if full else set(self._seconds)  # pytest could not even start
            affected, seconds = checkout.chosen(ISOLATED, "--stage-affected"), checkout.seconds
            quick, seconds = checkout.chosen(ONE_PROCESS, "--stage-quick"), max(seconds, checkout.seconds)
            testmon = self._choice(failing, self._testmon()) if self._has_testmon else None
            saved = self._time_saved(affected) if runs_the_stage else None
        ours = [self._choice(failing, chosen) for chosen in (affected, quick)]
        return Trial(bool(mutant.function), bool(failing), *ours, testmon, saved, seconds)


def _cells(trials, tool):
    choices = [(getattr(trial, tool), trial.is_in_function) for trial in trials if getattr(trial, tool)]
    shares = [choice.share for choice, is_in_function in choices if is_in_function]
    if not shares:
        return ["", ""]
    return [sum(bool(choice.missed) for choice, _ in choices), f"{median(shares):.1%}, {mean(shares):.1%}"]


def row(title, size, trials):
    saved = mean(trial.saved for trial in trials if trial.saved is not None)
    cells = [title, f"{size:,}", len(trials), sum(trial.breaks for trial in trials)]
    cells += [*_cells(trials, "affected"), f"{saved:.0%}", *_cells(trials, "quick"), *_cells(trials, "testmon")]
    cells.append(f"{median(trial.choosing for trial in trials):.1f} s")
    return f"| {' | '.join(map(str, cells))} |"


def _describe(trial):
    parts = []
    for tool in ("affected", "quick", "testmon"):
        if choice := getattr(trial, tool):
            parts.append(f"{tool} {choice.share:.1%}" + (f" MISSED {choice.missed[:2]}" if choice.missed else ""))
    return ", ".join(parts)


def run(checkout, seed, count, run_every):
    """Returns the number of tests, and the trials. Each one is logged to the standard error."""
    trials, done = Trials(checkout), []
    for mutant in trials.candidates(seed):
        where = f"{checkout.subject.name} {os.path.relpath(mutant.path, checkout.project.root)}:{mutant.line}"
        try:
            done.append(trials.run(mutant, runs_the_stage=len(done) % run_every == 0))
        except TimedOut:
            print(f"{where}: replaced, as the full run hangs", file=sys.stderr)
            continue
        print(f"{where}: {_describe(done[-1])}", file=sys.stderr, flush=True)
        if len(done) == count:
            break
    return trials.size, done
