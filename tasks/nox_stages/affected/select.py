"""Decides what the changes leave standing: on evidence for a process, and as a guess for a test."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

from msgspec.structs import replace

from nox_stages.affected.changes import Change, Changes
from nox_stages.affected.evidence import Evidence, File, User, is_within, unpack
from nox_stages.plan.wanted import Selection
from nox_stages.project.contents import CODE, COMPILED
from nox_stages.project.file_kinds import is_document

Reached = Iterator[tuple[Iterable[User], str]]  # those that a change reaches, and how
_TEST_FILE = re.compile(r"(^|/)(test_\w*|\w*_test)\.py$")
_IMPORT = re.compile(rb"(?m)^[ \t]*(?:from[ \t][^\n(]*\([^)]*\)|(?:from|import)[ \t].*)")


def _runners(file: File) -> set[User]:
    return {user for _, users in file.lines for user in users}


def _by_function(change: Change, file: File, *, with_docstrings: bool = False) -> Iterator[tuple[set[User], str]]:
    """For each changed function, those that ran it or read its code object."""
    assert change.edit
    lines = [(unpack(packed), users) for packed, users in file.lines]
    for function in change.edit.bodies + (change.edit.docstrings if with_docstrings else []):
        users = {user for numbers, users in lines if function.is_used_in(numbers) for user in users}
        yield users, f"{function.name} in {change}"


def _first_reasons(reached: Reached) -> dict[User, str]:
    reasons: dict[User, str] = {}
    for users, reason in reached:
        for user in users:
            reasons.setdefault(user, reason)
    return reasons


def _listers(evidence: Evidence, changes: Changes) -> Reached:
    for folder in changes.folders:
        yield evidence.listings[folder][1], f"files were added to or removed from {folder}"


def _users_by_evidence(change: Change, file: File) -> Reached:
    yield [*file.readers, *file.seekers], str(change)
    if change.edit is None or change.edit.docstrings:
        yield _runners(file), str(change)
        return
    for users, reason in _by_function(change, file):
        # A compiler or a thread of C's can use a function and leave no trace.
        yield users or _runners(file), reason


def _unobserved_users(evidence: Evidence, change: Change, file: File) -> Reached:
    """The processes that may depend on a file although they were not seen to use it."""
    name, processes = change.name, evidence.processes
    if os.path.isabs(name) or (is_within(name, evidence.outputs) and not name.endswith(CODE)):
        return
    if change.verb == "was added" and _TEST_FILE.search(name):
        yield [process.user for process in processes if process.collects], str(change)
    elif change.verb != "changed":  # compiled code can look for a file and leave no trace
        yield [process.user for process in processes], str(change)
    elif is_document(name):
        return
    elif not (name.endswith(".py") or file.readers or file.lines):
        yield [process.user for process in processes], f"{change}, and it is not known who reads it"
    for process in processes:
        if process.blind_spot:
            yield [process.user], f"{change}, and {process.blind_spot}"
        elif process.has_compiled_code and not name.endswith(".py"):
            yield [process.user], f"{change}, and compiled code may read it"


def _unmovable(evidence: Evidence, change: Change, file: File) -> Reached:
    """What is known of a process cannot follow code that is spread differently over lines."""
    edit, reason = change.edit, f"the layout of {change}"
    if edit is None:
        return
    for packed, users in file.lines:
        lines = unpack(packed)
        if len(edit.move_lines(lines)) < len(lines):
            yield users, reason
    for process in evidence.processes:
        arcs = process.coverage.executed.get(change.name, {}).values() if process.coverage.branch else ()
        if any(edit.move_arcs(unpack(packed)) is None for packed in arcs):
            yield [process.user], reason


def outdated_processes(evidence: Evidence, changes: Changes) -> dict[User, str]:
    """Those whose results no longer hold, and why. It may name tests too."""

    def reached() -> Reached:
        if changes.is_rebuilt:
            yield [process.user for process in evidence.processes], "the project was rebuilt"
        for change in changes.files:
            file = evidence.files.get(change.name) or File()
            yield from _users_by_evidence(change, file)
            yield from _unobserved_users(evidence, change, file)
            yield from _unmovable(evidence, change, file)
        yield from _listers(evidence, changes)

    return _first_reasons(reached())


def _importing_files(evidence: Evidence, name: str) -> set[str]:
    """The Python files that seem to import this one, directly or not, by the words in their import statements."""
    words = {}
    for other, file in evidence.files.items():
        if (text := file.text) is not None:
            words[other] = set(re.findall(rb"\w+", b" ".join(_IMPORT.findall(text))))
    found, pending = {name}, [name]
    while pending:
        path = PurePosixPath(pending.pop())
        module = os.fsencode(path.parent.name if path.stem == "__init__" else path.stem)
        importers = {other for other in words if module in words[other]}
        if path.name == "conftest.py":
            importers |= {other for other in words if PurePosixPath(other).is_relative_to(path.parent)}
        pending += importers - found
        found |= importers
    return found


def _likely_tests(evidence: Evidence, change: Change, file: File) -> Reached:
    tests = {test.user: test.file for test in evidence.tests.values()}

    def of_the_whole_file() -> set[User]:
        """A test that a marker skips runs nothing of its own file."""
        runners = _runners(file)
        if found := (runners & tests.keys()) | {user for user in tests if tests[user] == change.name}:
            return found
        if not (runners or file.packed_text):  # nothing has ever loaded it
            return set()
        importers = _importing_files(evidence, change.name)
        return {user for user in tests if tests[user] in importers} or set(tests)

    yield [*file.readers, *file.seekers], str(change)
    if change.name.endswith(COMPILED):
        yield tests, f"{change.name} was rebuilt"
    elif change.edit is None:
        yield of_the_whole_file(), str(change)
    else:
        for users, reason in _by_function(change, file, with_docstrings=True):
            yield (users & tests.keys()) or of_the_whole_file(), reason


def due_tests(evidence: Evidence, changes: Changes) -> dict[User, str]:
    """Those that `--stage-quick` takes, and why. It may name processes too."""

    def reached() -> Reached:
        if changes.is_rebuilt:
            yield [test.user for test in evidence.tests.values()], "the project was rebuilt"
        for change in changes.files:
            yield from _likely_tests(evidence, change, evidence.files.get(change.name) or File())
        yield from _listers(evidence, changes)

    return _first_reasons(reached()) | {test.user: test.why_due for test in evidence.tests.values() if test.why_due}


def _select_affected(asked: Selection, evidence: Evidence, outdated: dict[User, str]) -> Selection:
    standing = [process for process in evidence.processes if process.user not in outdated]
    reasons = {test.id: test.why_due or "its process has no result to reuse" for test in evidence.tests.values()}
    for process in evidence.processes:
        if process.user in outdated:
            reasons |= {result.id: outdated[process.user] for result in process.results}
    for process in standing:
        for result in process.results:
            reasons.pop(result.id, None)
    if not any(process.results for process in standing):
        why = next((outdated[process.user] for process in evidence.processes if process.user in outdated), None)
        return replace(asked, why_all=why or "the last run has no result to reuse", reasons=reasons)
    needs_pytest = not evidence.is_complete or len(standing) < len(evidence.processes)
    keys = tuple(process.key for process in standing)
    return replace(asked, reusable=keys, reasons=reasons, needs_pytest=needs_pytest)


def select(asked: Selection, evidence: Evidence, changes: Changes) -> Selection:
    """The evidence must be of the same inputs."""
    if asked.kind == "affected":
        return _select_affected(asked, evidence, outdated_processes(evidence, changes))
    due = due_tests(evidence, changes)
    unlikely = {key: test.parameters for key, test in evidence.tests.items() if test.user not in due}
    reasons = {test.id: due[test.user] for test in evidence.tests.values() if test.user in due}
    return replace(asked, unlikely=unlikely, reasons=reasons)
