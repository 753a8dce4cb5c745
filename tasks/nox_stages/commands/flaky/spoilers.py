"""Replays what ran before a test's failure, searches it for what spoils the test, and says what was found."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from nox_stages.commands.flaky import search
from nox_stages.commands.flaky.search import Finding, Suspects
from nox_stages.plan.options import Options
from nox_stages.plan.wanted import Selection
from nox_stages.project.project import Project
from nox_stages.results import order, store
from nox_stages.results.record import Run, TestResult
from nox_stages.settings.matrix import Variant
from nox_stages.util import console, files, quoting
from nox_stages.util.errors import StageError
from nox_stages.util.progress import Progress, show_progress
from nox_stages.util.text import escape_unprintable, first_line, plural, short_list
from nox_stages_agent.protocol.identity import file_of
from nox_stages_agent.protocol.outcomes import BAD

_CHOOSING_OPTIONS = ("-k", "-m", "--deselect")


class Failure(NamedTuple):
    test: str
    run: Run  # the stored one in which it failed


class Result(NamedTuple):
    lines: list[str]
    has_failed: bool = False  # in any launch of the search
    is_spoiled: bool = False


def recorded_failures(project: Project, label: str | None) -> dict[Variant, list[Failure]]:
    """Those of the stored runs, the latest first."""
    runs = []
    for folder in store.run_folders(project):
        with suppress(StageError):
            runs.append(store.read(folder))
    failures: dict[Variant, list[Failure]] = {}
    for run in sorted(runs, key=lambda run: run.started, reverse=True):
        if run.inputs.label == label and (tests := order.failed_tests(run)):
            failures.setdefault(store.variant_of(run), []).extend(Failure(test, run) for test in tests)
    return failures


def in_order(suspects: Sequence[str], tests: Sequence[str]) -> Selection:
    """The tests after the suspects, in one process that imports no other test file."""
    first = [suspect for suspect in suspects if suspect != file_of(suspect)]
    imported = dict.fromkeys(map(file_of, [*suspects, *tests]))
    return Selection(kind="in-order", only=(*first, *tests), files=tuple(imported))


def without_choice(args: Sequence[str]) -> tuple[str, ...]:
    """pytest's arguments, without those that would drop the tests before the chosen one."""
    return tuple(
        arg
        for previous, arg in pairwise(["", *args])
        if previous not in _CHOOSING_OPTIONS and not arg.startswith(_CHOOSING_OPTIONS)
    )


class Search:
    """The search for one failure. `launch` runs a selection with these options, and keeps its logs in a folder."""

    def __init__(
        self, failure: Failure, options: Options, folder: Path, launch: Callable[[Selection, Options, Path], Run]
    ) -> None:
        self._test, self._run = failure
        self._before = order.before(self._run, self._test)
        # The shard and the seed decide the hash seed.
        self._options = replace(options, seed=abs(self._before.seed) % 2**63, shard=self._run.inputs.shard)
        self._folder, self._launch = folder, launch
        self._suspects = search.suspects_among(self._before.tests, self._before.files)
        self._launches = 0
        self._message = ""  # of the latest failure
        self._notes: list[str] = []
        self._enders: set[str] = set()  # tests that end their process now, and so are only imported

    def run(self) -> Result:
        before = self._before
        if not self._suspects:
            return Result([f"{self._test} failed in {self._run.id} with no other test before it."])
        what = f"{plural(len(before.tests), 'test')}, with {plural(len(before.files), 'other file')} imported"
        where = escape_unprintable(self._run.id)
        console.say(f"{self._test} passed its repeats, and had failed in {where} after {what}")
        if not before.is_recorded:
            console.warn(
                "its record does not say what each process ran, which older releases did not store. "
                "The search takes the tests in the order in which they were planned."
            )
        with show_progress("looking for a spoiler", search.usual_launches(self._suspects)) as progress:
            finding = search.find(
                self._suspects, lambda suspects: self._fails_after(suspects, progress), file_of(self._test)
            )
        lines = list(map(escape_unprintable, self._describe(finding)))
        return Result(lines, finding.kind != "not again", finding.kind == "spoiled")

    def _fails_after(self, suspects: Suspects, progress: Progress) -> bool:
        while True:
            tried = [file_of(suspect) if suspect in self._enders else suspect for suspect in suspects]
            self._launches += 1
            folder = self._folder / f"launch-{self._launches}"
            run = self._launch(in_order(tried, [self._test]), self._options, folder)
            own = self._own_result(run)
            outcome = own.outcome if own else "not-run"
            has_failed = outcome in (*BAD, "flaky")
            total = max(self._launches, search.usual_launches(self._suspects))
            progress.update(self._launches, f"{outcome} after {plural(len(suspects), 'suspect')}", total)
            if outcome == "not-run" and self._leave_out_ender(run):
                continue
            if self._launches == 1:
                self._note_differences(run, outcome)
            if own and has_failed:
                self._message = f"{outcome}: {first_line(own.message)}"
            elif outcome != "not-run":
                files.remove(folder)
            return has_failed

    def _own_result(self, run: Run) -> TestResult | None:
        return next((test for test in run.tests if test.id in (self._test, order.without_group(self._test))), None)

    def _leave_out_ender(self, run: Run) -> bool:
        """A test may crash, hang or part the ranks once those that it needs are left out. Returns whether one did."""
        ran = [test for test in run.tests if test.outcome != "not-run"]
        if not ran or ran[-1].outcome not in BAD:
            return False
        last = {suspect for suspect in self._suspects if ran[-1].id in (suspect, order.without_group(suspect))}
        if last <= self._enders:
            return False
        self._enders |= last
        self._notes.append(f"{ran[-1].id} was left out, since it ended its process ({ran[-1].outcome}).")
        return True

    def _note_differences(self, replay: Run, outcome: str) -> None:
        present = {test.id for test in replay.tests}
        gone = [test for test in self._before.tests if not present & {test, order.without_group(test)}]
        if gone and present:
            self._notes.append(f"These are no longer collected, and were left out: {short_list(gone)}.")
        if outcome == "not-run":
            logs = files.display_path(self._folder / "launch-1")
            self._notes.append(f"The replay did not reach the test: {first_line(replay.reason)} (see {logs}).")
        elif outcome == "skipped":
            self._notes.append("The test was skipped in the replay.")

    def _describe(self, finding: Finding) -> list[str]:
        test, suspects, launches = self._test, finding.suspects, f"{self._launches} launches"
        if finding.kind == "spoiled":
            culprits = [suspect if suspect != file_of(suspect) else f"importing {suspect}" for suspect in suspects]
            return [
                f"{test} is spoiled by {' together with '.join(culprits)} (found in {launches})",
                f"    {self._message}",
                "This shows the failure:",
                f"    {self._command(suspects)}",
            ]
        if finding.kind == "fails alone":
            return [
                f"{test} is not spoiled: it fails alone with the seed of that run",
                f"    {self._message}",
                "This shows the failure:",
                f"    {self._command(())}",
            ]
        if finding.kind == "many":
            verdict = (
                f"{test} failed again, but no {search.MOST_TOGETHER} of the {len(suspects)} suspects from "
                f"{suspects[0]} on are enough for that. Something may add up, such as memory or open files."
            )
        elif finding.kind == "unsteady":
            verdict = f"{test} failed again, but not every time after the same tests, so none of them is blamed."
        else:
            verdict = f"{test} did not fail again after the same tests in the same order, so none of them is blamed."
            return [verdict, *(f"    {note}" for note in (*self._notes, *self._other_conditions()))]
        return [verdict, f"    {self._message}", *(f"    {note}" for note in self._notes)]

    def _other_conditions(self) -> list[str]:
        recorded = self._run.inputs.args
        if any(arg.startswith("-") and arg not in self._options.args for arg in recorded):
            return [f"That run had the arguments {quoting.join(recorded)}. Add the options that may matter."]
        return ["It may depend on chance, on timing, or on what another process did at the same time."]

    def _command(self, suspects: Suspects) -> str:
        options = self._options
        args = [self._run.session, order.without_group(self._test), *options.args]
        for suspect in suspects or [file_of(self._test)]:
            args += ["--stage-after", order.without_group(suspect)]
        args += ["--stage-seed", str(options.seed)]
        for name, value in options.env:
            args += ["--stage-env", f"{name}={value}"]
        args += ["--stage-host"] * options.host + ["--stage-no-preload"] * options.no_preload
        return store.command_for("flaky", shard=options.shard, label=options.label, args=tuple(args))
