"""Makes the next evidence: what still holds of the last, and what a run has shown."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from nox_stages.affected import select
from nox_stages.affected.changes import Changes
from nox_stages.affected.edits import Edit
from nox_stages.affected.evidence import (
    Coverage,
    Evidence,
    File,
    Process,
    Test,
    User,
    is_within,
    pack,
    pack_lines,
    unpack,
)
from nox_stages.affected.uses import Use
from nox_stages.project.contents import COMPILED
from nox_stages.results.record import RED, Run, TestResult
from nox_stages_agent.protocol.identity import key_of, key_of_unit
from nox_stages_agent.protocol.outcomes import BAD

_NEVER_REUSED = (*RED, "flaky")


@dataclass
class ProcessRun:
    """A process as a run has shown it."""

    key: str
    results: list[TestResult]
    use: Use
    collects: bool = False
    blind_spot: str = ""
    coverage: Coverage = field(default_factory=Coverage)
    is_whole: bool = True  # it ended by itself, and nothing but a test of its own can have failed in it


@dataclass
class TestRun:
    result: TestResult
    use: Use
    file: str
    parameters: str


def _moved_coverage(coverage: Coverage, edits: Mapping[str, Edit]) -> Coverage:
    executed = dict(coverage.executed)
    for name in edits.keys() & executed.keys():
        move = edits[name].move_arcs if coverage.branch else edits[name].move_lines
        executed[name] = {context: pack(move(unpack(packed)) or ()) for context, packed in executed[name].items()}
    return replace(coverage, executed=executed)


def carried_over(evidence: Evidence, changes: Changes) -> Evidence:
    """What holds after the changes, with its lines moved to where they are now."""
    outdated, due = select.outdated_processes(evidence, changes), select.due_tests(evidence, changes)
    edits = {change.name: change.edit for change in changes.files if change.edit}
    files = dict(evidence.files)
    for name in files.keys() & {change.name for change in changes.files}:
        edit = edits.get(name)
        moved = [(pack(edit.move_lines(unpack(packed))), users) for packed, users in files[name].lines] if edit else []
        files[name] = replace(files[name], packed_lines=pack_lines(moved))
    processes = [
        replace(process, coverage=_moved_coverage(process.coverage, edits))
        for process in evidence.processes
        if process.user not in outdated
    ]
    tests = {key: replace(test, why_due=due.get(test.user, "")) for key, test in evidence.tests.items()}
    is_complete = evidence.is_complete and len(processes) == len(evidence.processes)
    return replace(evidence, files=files, processes=processes, tests=tests, is_complete=is_complete)


def with_failures(evidence: Evidence, run: Run) -> Evidence:
    """Whatever fails in any run of the stage is not reused afterwards."""
    ran = [test for test in run.tests if not test.reused and test.outcome != "not-run"]
    failed = {test.id for test in run.tests if test.outcome in (*BAD, "flaky")}
    has_problem = any(not problem.reused for problem in run.problems)
    doubted = failed.union(test.id for test in ran) if has_problem else failed  # a problem belongs to no one test
    if not (doubted or has_problem):
        return evidence
    processes = [process for process in evidence.processes if doubted.isdisjoint(test.id for test in process.results)]
    tests = {
        key: replace(test, why_due="it failed in an earlier run") if test.id in failed else test
        for key, test in evidence.tests.items()
    }
    return replace(evidence, processes=processes, tests=tests, is_complete=False)


def with_collection(evidence: Evidence, units: Sequence[Sequence[str]] | None, run: Run) -> Evidence:
    """Drops what is gone. `units` are all that the stage has, or None if the run has not seen them all."""
    if units is None:
        return replace(evidence, is_complete=False)
    wanted, collecting = {key_of_unit(unit) for unit in units}, key_of_unit([])
    processes = [process for process in evidence.processes if process.key in wanted or process.key == collecting]
    has_all = wanted <= {process.key for process in processes} and any(process.collects for process in processes)
    keys = {key_of(test) for unit in units for test in unit}
    tests = {key: test for key, test in evidence.tests.items() if key in keys}
    is_complete = has_all and run.status == "passed" and not run.narrowed
    return replace(evidence, processes=processes, tests=tests, is_complete=is_complete, cut=run.cut)


def outputs_of(use: Use) -> set[str]:
    made = use.paths["made"]
    tops = {folder for folder in made if not is_within(folder.rpartition("/")[0], made)}
    return tops | {name for name in use.paths["written"] if not is_within(name, tops)}


def _mark_consumers(processes: Sequence[ProcessRun], earlier_outputs: frozenset[str]) -> None:
    """A process that reads what another one writes depends on all that the writer does."""
    outputs = [outputs_of(process.use) for process in processes]
    writers = Counter(name for names in outputs for name in names)
    everyones = earlier_outputs.union(writers)
    for process, own in zip(processes, outputs, strict=True):
        private = {name for name in own if writers[name] == 1}
        for name in process.use.paths["read"] | process.use.paths["loaded"]:
            if is_within(name, everyones) and not is_within(name, private):
                process.blind_spot = process.blind_spot or "a test reads what another process wrote"


class _Index:
    """Who uses each file and folder."""

    def __init__(self, evidence: Evidence, users: set[User], covered: set[str], scratch: set[str]) -> None:
        """Keeps only these users. Nothing in `scratch` is a dependency, nor is a search of a `covered` folder."""
        self._covered, self._scratch = covered, scratch
        self._files = evidence.files
        self._lines: dict[str, dict[bytes, list[User]]] = defaultdict(lambda: defaultdict(list))
        self._readers: dict[str, list[User]] = defaultdict(list)
        self._seekers: dict[str, list[User]] = defaultdict(list)
        self.listers: dict[str, list[User]] = defaultdict(list)
        for name, file in evidence.files.items():
            for packed, runners in file.lines:
                if packed and (kept := [user for user in runners if user in users]):
                    self._lines[name][packed] += kept
            self._readers[name] = [user for user in file.readers if user in users]
            self._seekers[name] = [user for user in file.seekers if user in users]
        for folder, (_, listers) in evidence.listings.items():
            if kept := [user for user in listers if user in users]:
                self.listers[folder] = kept

    def _lasting(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if not is_within(name, self._scratch)]

    def add(self, user: User, use: Use) -> None:
        for name in self._lasting(use.lines):
            self._lines[name][pack(sorted(use.lines[name]))].append(user)
        # What was loaded and left no line was not traced, so all of it counts.
        untraced = {name for name in use.paths["loaded"] if max(use.lines.get(name, ()), default=0) <= 0}
        for name in self._lasting(use.paths["read"] | untraced):
            self._readers[name].append(user)
        for name in self._lasting(use.paths["sought"]):
            self._seekers[name].append(user)
        for folder in self._lasting(use.paths["listed"] | (use.paths["searched"] - self._covered)):
            self.listers[folder].append(user)

    def files(self) -> dict[str, File]:
        files = {}
        for name in {*self._files, *self._lines, *self._readers, *self._seekers}:
            lines, readers, seekers = list(self._lines[name].items()), self._readers[name], self._seekers[name]
            old = self._files.get(name) or File()
            if lines or readers or seekers or old.packed_text or name.endswith(COMPILED):
                files[name] = replace(old, packed_lines=pack_lines(lines), readers=readers, seekers=seekers)
        return files


def with_run(
    evidence: Evidence, processes: Sequence[ProcessRun], tests: Mapping[str, TestRun], covered: set[str]
) -> Evidence:
    """`covered` are the folders whose every new file is noticed anyway. The digests are still to be renewed."""
    _mark_consumers(processes, evidence.outputs)
    numbers = iter(range(evidence.next_user, evidence.next_user + len(processes) + len(tests)))
    new_keys = {process.key for process in processes}
    next_processes = [process for process in evidence.processes if process.key not in new_keys]
    next_tests = {key: test for key, test in evidence.tests.items() if key not in tests}
    kept_users = {process.user for process in next_processes} | {test.user for test in next_tests.values()}
    # A folder that a test made outside the project, such as its `tmp_path`, is not there for the next run.
    made = (folder for process in processes for folder in process.use.paths["made"])
    index = _Index(evidence, kept_users, covered, {folder for folder in made if not _is_in_project(folder)})
    for run in processes:
        if run.is_whole and not any(test.outcome in _NEVER_REUSED for test in run.results):
            process = Process(
                user=next(numbers),
                key=run.key,
                results=tuple(run.results),
                collects=run.collects,
                blind_spot=run.blind_spot,
                has_compiled_code=any(name.endswith(COMPILED) for name in run.use.paths["loaded"]),
                coverage=run.coverage,
            )
            next_processes.append(process)
            index.add(process.user, run.use)
    for key, test in tests.items():
        result = test.result
        next_tests[key] = Test(next(numbers), result.id, result.outcome, result.duration, test.file, test.parameters)
        index.add(next_tests[key].user, test.use)
    return replace(
        evidence,
        files=index.files(),
        listings={folder: ("", users) for folder, users in index.listers.items()},
        processes=next_processes,
        tests=next_tests,
        next_user=evidence.next_user + len(processes) + len(tests),
    )


def _is_in_project(name: str) -> bool:
    return not (name.startswith(("/", "@")) or name[1:2] == ":")
