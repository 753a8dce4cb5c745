"""Paired runs: the contenders take turns, so that a slow minute of the machine hits them alike."""

import subprocess
import time
from statistics import median


class Bench:
    def __init__(self, home, programs, rounds):
        self.home = home
        self.programs = programs
        self.rounds = rounds

    def variables(self, project):
        variables = project.env | {"PATH": f"{self.programs}:{project.env['PATH']}"}
        # With it, the peers would compile pytest on every run, while our environments keep their bytecode.
        variables.pop("PYTHONDONTWRITEBYTECODE", None)
        return variables

    def command(self, project, *words, ok=True, before=None, **env):
        """A function that runs a command in a project, and returns the seconds that it took."""
        variables = self.variables(project) | env

        def run():
            if before:
                before()
            with (self.home / "last.log").open("w+") as log:
                began = time.perf_counter()
                # With a timeout, waiting would poll, and blur the time by up to 50 ms.
                status = subprocess.call(
                    ["timeout", "1800", *words], cwd=project.root, env=variables, stdout=log, stderr=log
                )
                seconds = time.perf_counter() - began
                if (status == 0) != ok:
                    log.seek(0)
                    raise SystemExit(f"{words} exited with {status}:\n{log.read()[-4000:]}")
            return seconds

        return run

    def turns(self, *contenders, rounds=None):
        """Each contender's times, after one turn that warms it up."""
        for contender in contenders:
            contender()
        times = [[] for _ in contenders]
        for number in range(rounds or self.rounds):
            order = list(enumerate(contenders))
            for position, contender in reversed(order) if number % 2 else order:
                times[position].append(contender())
        return times


def ratio(ours, theirs):
    return median(one / other for one, other in zip(ours, theirs, strict=True))


def difference(ours, theirs):
    return median(one - other for one, other in zip(ours, theirs, strict=True))


def row(work, against, ours, theirs, result, target, met):
    verdict = "" if met is None else "met" if met else "**missed**"
    times = " | ".join(f"{one:.2f} s" if one >= 0.1 else f"{1000 * one:.0f} ms" for one in map(median, (ours, theirs)))
    return f"| {work} | {against} | {times} | {result} | {target} | {verdict} |"


def at_most(most, work, against, ours, theirs):
    found = ratio(ours, theirs)
    return row(work, against, ours, theirs, f"{found:.2f}x", f"at most {most:.2f}x", found <= most)
