"""Names the tests that no run executed, from each run's census and the checkout's file names.

A test that was skipped or deselected is named by its id. A file that no run collected is named as a file, since only
importing it would tell its tests.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import PurePosixPath

import msgspec

from nox_stages.plan import reach
from nox_stages.project.project import Project
from nox_stages.report.document import Section
from nox_stages.results import store
from nox_stages.results.record import RED, Census, Run, TestResult, was_executed
from nox_stages.settings.matrix import Variant
from nox_stages.settings.settings import Row
from nox_stages.util.text import first_line, plural, short_list
from nox_stages_agent.protocol.identity import file_of
from nox_stages_agent.protocol.known_failures import holders_of, matches_glob

_MOST_REASONS, _NAMES_FOR_EACH = 30, 5
_NO_PARAMETERS = "skipped: got empty parameter set"
_NO_MARKER = "no stage selects its markers"
_DESELECTED = "deselected by a stage's `tests`, by pytest's options or by a hook"


class Absent(msgspec.Struct, frozen=True):
    """A variant of a stage that left no whole run."""

    row: Row
    why: str  # follows "which", as in "which is switched off"
    is_due_elsewhere: bool = True  # so its tests do not count as having run nowhere

    @property
    def reason(self) -> str:
        return f"left to {self.row.name}, which {self.why}"


class Group(msgspec.Struct, frozen=True):
    reason: str
    names: list[str]  # ids, files, and folders that stand for all of their test files
    amount: str


class NeverRan(msgspec.Struct, frozen=True):
    nowhere: list[Group] = []
    allowed: list[Group] = []  # by `report.may-skip`
    elsewhere: list[Group] = []  # left to stages that did not run this time
    amount: str = ""  # of `nowhere`

    @property
    def by_title(self) -> dict[str, list[Group]]:
        titled = {
            "Tests that ran nowhere": self.nowhere,
            "Tests that ran nowhere, as `report.may-skip` allows": self.allowed,
            "Tests that are left to stages that did not run": self.elsewhere,
        }
        return {title: groups for title, groups in titled.items() if groups}

    def sections(self) -> list[Section]:
        sections = []
        for title, groups in self.by_title.items():
            items = [
                f"{group.reason} ({group.amount}) - {short_list([name[:200] for name in group.names], _NAMES_FOR_EACH)}"
                for group in groups[:_MOST_REASONS]
            ]
            if groups[_MOST_REASONS:]:
                items.append(f"and {plural(len(groups) - _MOST_REASONS, 'more reason')}, on the report's page")
            sections.append(Section(title, items=items))
        return sections

    @property
    def failure(self) -> str:
        names = short_list([name for group in self.nowhere for name in group.names])
        return (
            f"{self.amount} ran nowhere: {names}. "
            "Make a stage run them, or put these names or their reasons in `report.may-skip`."
        )


def absence(runs: Sequence[Run]) -> tuple[str, bool] | None:
    """Why the runs of one variant do not account for all its tests, and whether those are due elsewhere."""
    if not runs:
        return "has not run", True
    if all(run.status == "skipped" for run in runs):
        return "was skipped", False
    shards = {run.inputs.shard for run in runs if run.inputs.shard}
    has_all_shards = all((index, count) in shards for _, count in shards for index in range(1, count + 1))
    if has_all_shards and all(run.census and run.finished and (run.completed or not run.narrowed) for run in runs):
        return None
    return "ran only in part", True


def _why_not_executed(test: TestResult) -> str:
    if test.outcome == "not-run":
        return "its run ended before it"
    if test.outcome == "known-failure":
        return "it is known not to import"
    return f"{test.outcome}: {first_line(test.message) or 'no reason was given'}"


def _function_of(test: str) -> str:
    return test.partition("[")[0]


class _Evidence:
    """What the runs show, by the ids of the census."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.executed: set[str] = set()
        self.collected_files: set[str] = set()
        self.loaded_files: set[str] = set()
        self.unmatched: dict[str, set[str]] = defaultdict(set)  # by marker expression
        self.skipped: dict[str, set[str]] = defaultdict(set)  # the reasons, for tests and for whole files or folders
        self.deselected: dict[str, str] = {}
        self._seen: dict[str, set[str]] = defaultdict(set)  # by session
        self._executed_by: dict[str, set[str]] = defaultdict(set)
        for run in runs:
            self._add(run, run.census or Census())

    def _add(self, run: Run, census: Census) -> None:
        seen = self._seen[run.session]
        for result in run.tests:
            test = census.renamed.get(result.id, result.id)
            seen.add(test)
            if was_executed(result) or (result.uncollected and result.outcome in RED):  # which is shown as a failure
                self.executed.add(test)
                self._executed_by[run.session].add(test)
            else:
                self.skipped[test].add(_why_not_executed(result))
        seen.update(census.deselected)
        self.collected_files.update(census.files)
        self.loaded_files.update(census.loaded)
        for markers, tests in ((group.markers, group.tests) for group in census.unmatched):
            for marker in markers:
                self.unmatched[marker].update(tests)
        for test in census.deselected:
            if test in self.unmatched[census.marker]:
                self.deselected.setdefault(test, _NO_MARKER)
            else:
                self.deselected[test] = _DESELECTED

    def idle_tests(self) -> dict[str, set[str]]:
        """The tests that were collected and not executed, with the reasons."""
        idle = {test: {reason} for test, reason in self.deselected.items()} | self.skipped
        idle = {test: reasons for test, reasons in idle.items() if "::" in test and test not in self.executed}
        if not idle:
            return {}
        # A class that one run skipped whole, or did not look into, is known by its tests in another.
        classes = {_function_of(test).rpartition("::")[0] for test in (*self.executed, *idle)}
        classes = {holder for name in classes for holder in holders_of(name)}
        for test in self._replaced(idle):
            del idle[test]
        return {
            test: why for test, why in idle.items() if test not in classes and file_of(test) not in self.loaded_files
        }

    def _replaced(self, idle: dict[str, set[str]]) -> set[str]:
        """Parameters may come from the machine, as with one for each GPU. Then other ids stand for these."""
        placeholders = {
            test
            for test, reasons in idle.items()
            if "[" in test and (test not in self.skipped or all(why.startswith(_NO_PARAMETERS) for why in reasons))
        }
        replaced: set[str] = set()
        for session, executed in self._executed_by.items() if placeholders else ():
            functions = set(map(_function_of, executed))
            replaced.update(test for test in placeholders - self._seen[session] if _function_of(test) in functions)
        return replaced

    def idle_files(self, files: Iterable[str]) -> dict[str, set[str]]:
        """The files that nothing read, with the reasons if they were skipped."""
        read = self.collected_files | self.loaded_files | set(map(file_of, self.executed))
        # With `--pyargs`, pytest collects the installed copy.
        installed = tuple("/" + file.rpartition("-packages/")[2] for file in read if "-packages/" in file)
        skipped_files = (name for name in self.skipped if "::" not in name and name.endswith(".py"))
        idle = {}
        for file in {*files, *skipped_files} - read:
            holders = [*holders_of(file), "."]
            if not (f"/{file}".endswith(installed) or self.executed.intersection(holders)):
                idle[file] = {reason for holder in holders for reason in self.skipped.get(holder, ())}
        return idle


def _amount(names: Iterable[str]) -> str:
    counts = Counter("test" if "::" in name else "file" for name in names)
    return " and ".join(plural(counts[noun], noun) for noun in ("test", "file") if counts[noun])


def _groups(by_reason: Mapping[str, list[str]], all_files: Sequence[str]) -> list[Group]:
    """The largest first. A folder stands for its files where all of them have the same reason."""

    def folders_of(file: str) -> list[str]:
        return [f"{folder}/" for folder in reversed(PurePosixPath(file).parents[:-1])]

    sizes, groups = Counter(folder for file in all_files for folder in folders_of(file)), []
    for reason, names in sorted(by_reason.items(), key=lambda item: (-len(item[1]), item[0])):
        files = [name for name in names if "::" not in name]
        held = Counter(folder for file in files for folder in folders_of(file))
        whole = {folder for folder, count in held.items() if count == sizes[folder] > 1}
        shown = {next((folder for folder in folders_of(file) if folder in whole), file) for file in files}
        groups.append(Group(reason, sorted(shown.union(name for name in names if "::" in name)), _amount(names)))
    return groups


def _allowance(entries: Sequence[str]) -> Callable[[str, set[str]], bool]:
    ids = {entry.removeprefix("./").rstrip("/") for entry in entries}
    patterns = [entry for entry in ids if "*" in entry]
    as_words = [re.compile(rf"(?<!\w){'.*?'.join(map(re.escape, entry.split('*')))}(?!\w)") for entry in entries]

    def is_allowed(test: str, reasons: set[str]) -> bool:
        holders = holders_of(test)
        if ids.intersection(holders) or any(matches_glob(glob, holder) for glob in patterns for holder in holders):
            return True
        return all(any(words.search(reason) for words in as_words) for reason in reasons)

    return is_allowed


def find(project: Project, runs: Sequence[Run], absent: Sequence[Absent]) -> NeverRan:
    """Tests that come from another repository are not the project's to account for."""
    runs = [run for run in runs if not store.stage_of(project, run).source]
    if not any(run.census for run in runs):
        return NeverRan()
    evidence, all_files = _Evidence(runs), reach.test_files(project)
    reaches = reach.Reaches(project)
    absent_reaches = {(variant.reason, reaches.of(variant.row)): variant for variant in absent}
    is_allowed = _allowance(project.settings.report.may_skip)
    nowhere, allowed, elsewhere = (defaultdict[str, list[str]](list) for _ in range(3))
    for test, seen_reasons in (evidence.idle_tests() | evidence.idle_files(all_files)).items():
        takers = [
            variant
            for (_, row_reach), variant in absent_reaches.items()
            if row_reach.may_contain(test) and test not in evidence.unmatched[row_reach.marker]
        ]
        if due := next((variant for variant in takers if variant.is_due_elsewhere), None):
            skips = seen_reasons if test in evidence.skipped else ()
            elsewhere["; ".join([due.reason, *sorted(skips)])].append(test)
            continue
        reasons = seen_reasons
        if reasons <= {_NO_MARKER, _DESELECTED}:  # no run took it, and the settings may tell why
            why = takers[0].reason if takers else reaches.why_left_out(test)
            reasons = {why} if why else reasons
        (allowed if is_allowed(test, reasons) else nowhere)["; ".join(sorted(reasons))].append(test)
    amount = _amount(name for names in nowhere.values() for name in names)
    return NeverRan(_groups(nowhere, all_files), _groups(allowed, all_files), _groups(elsewhere, all_files), amount)


def outside_the_gate(project: Project, runs: Sequence[Run]) -> NeverRan:
    """Any variant may yet be run."""
    by_variant: dict[Variant, list[Run]] = defaultdict(list)
    for run in runs:
        by_variant[store.variant_of(run)].append(run)
    rows = {row.variant: row for rows in project.settings.rows.values() for row in rows}
    absent = [Absent(row, *why) for variant, row in rows.items() if (why := absence(by_variant[variant]))]
    return find(project, runs, absent)
