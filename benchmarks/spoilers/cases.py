"""One case, done as a user would: run the stage, paste what it suggests, and paste what that ends with."""

import math
import re
import shlex
from typing import NamedTuple

from spoilers import suites

_MOST_DRAWS = 30
_REPEATS = 1  # before the search; more would only cost time


class Case(NamedTuple):
    suite: suites.Suite
    wrong: str  # empty if the spoiler was found
    launches: int = 0
    log2: float = 0  # of the number of tests that ran before the victim in its process


def _nox(project, command):
    """Whether it passed, and what it printed."""
    nox = project.start(*shlex.split(command)[1:])
    return nox.process.wait(900) == 0, nox.output


def _spoiled_run(project, seed):
    """Draws suites until the order of one puts a victim after its spoiler."""
    for attempt in range(_MOST_DRAWS):
        suite = suites.draw(seed, attempt)
        project.clear()
        project.make(suite.files, suite.settings, suites.DEPENDENCIES)
        _, output = _nox(project, f"nox -s unit -- --stage-seed={seed}")
        if set(project.outcomes("unit").values()) != {"passed"}:
            return suite, output
    raise RuntimeError(f"no suite of seed {seed} had a failure")


def judge(project, seed):
    suite, output = _spoiled_run(project, seed)
    hint = re.search(r"nox -s flaky -- (\S+)", output)
    if not hint or hint[1] not in suite.victims:
        return Case(suite, f"the run suggested no search for a victim\n{output}")
    record, counter = project.run("unit"), project.root / ".nox/launches"
    counter.unlink()
    has_passed, output = _nox(project, f"{hint[0]} --stage-repeat={_REPEATS}")
    launches = len(counter.read_text()) - _REPEATS
    verdict = re.search(r"(?m)is spoiled by (.*) \(found in", output)
    if has_passed or not verdict or set(re.findall(r"tests/\S+", verdict[1])) not in suite.answers:
        return Case(suite, f"the search did not blame any of {suite.answers}\n{output}")
    if project.run("unit") != record:
        return Case(suite, "the search changed the stage's record")
    before = int(re.search(r"after (\d+) test", output)[1])
    has_passed, output = _nox(project, re.findall(r"nox -s flaky .*", output)[-1])
    if has_passed or f"{hint[1]}: failed 1 of 1" not in output:
        return Case(suite, f"the last command did not show the failure\n{output}")
    return Case(suite, "", launches, math.log2(max(1, before)))
