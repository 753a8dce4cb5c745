"""For the report: the tests that ran each line, where a run has recorded them."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from nox_stages.affected import changes, evidence
from nox_stages.project.project import Project
from nox_stages.results import store
from nox_stages.results.record import Run


def load(project: Project, runs: list[Run]) -> Callable[[str], dict[int, list[str]]]:
    """Returns a function of a file's name. Evidence of another text of that file is left out.

    The tests that went wrong come first, each with its outcome.
    """
    recorded = []
    for run in runs:
        with suppress(evidence.NoEvidence):
            known = evidence.read(store.affected_file(project, run.id))
            wrong = {test.id: f"{test.outcome}: {test.id}" for test in run.tests if test.attempts}
            names = {test.user: (test.id not in wrong, wrong.get(test.id, test.id)) for test in known.tests.values()}
            recorded.append((known.files, names))

    def tests_by_line(name: str) -> dict[int, list[str]]:
        found: dict[int, set[tuple[bool, str]]] = defaultdict(set)
        for files, tests in recorded:
            file = files.get(name)
            if file and file.digest and changes.read_as_of(project.root / name, file.digest) is not None:
                for packed, users in file.lines:
                    ids = {tests[user] for user in users if user in tests}
                    for line in evidence.unpack(packed) if ids else ():
                        found[line] |= ids
        return {line: [name for _, name in sorted(ids)] for line, ids in found.items() if line > 0}

    return tests_by_line
