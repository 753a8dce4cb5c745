"""Tells the supervisor how this pytest's session goes, from its options to its exit status."""

import os
import shutil
import sys
import time
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

from nox_stages_agent.compat import Unsupported, pytest_internals, torch_internals
from nox_stages_agent.plugin import collection, data_folders, needs, options, timeouts
from nox_stages_agent.plugin.census import CensusTaker
from nox_stages_agent.plugin.link import SupervisorLink
from nox_stages_agent.plugin.outcomes import describe, describe_error, printable
from nox_stages_agent.plugin.progress import EachTest
from nox_stages_agent.plugin.selection import Selector
from nox_stages_agent.plugin.workers import Workers
from nox_stages_agent.protocol import pytest_messages as messages
from nox_stages_agent.protocol.identity import CollectedTest
from nox_stages_agent.protocol.launch_files import JUNIT_FILE
from nox_stages_agent.runtime.process import Process

Wrapper = Generator[None, Any, None]
_SAVE_EVERY = 1.0  # seconds of finished tests that a crash may cost


class Reporter:
    def __init__(self, config: pytest.Config, selector: Selector, process: Process) -> None:
        self._config = config
        self._selector = selector
        self._process = process
        self._clock = time.monotonic  # out of reach of tests that freeze time
        self._saved_at = self._pinged_at = self._clock()
        self._is_traced = sys.gettrace() is not None  # holding the tracer would keep `config` from being finalised
        self._planned_ids: dict[pytest.Item, str] = {}
        self._items: list[pytest.Item] = []  # the stage's, by the positions that the supervisor knows
        self._session: pytest.Session | None = None
        self._census = CensusTaker()
        self._failed_reports = 0
        self._stop_reason = ""
        self._worker = getattr(config, "workerinput", {}).get("workerid")
        self._link = link = SupervisorLink(process.launch)
        process.in_forked_child.append(link.drop)
        entry, captures = os.path.basename(process.entry), pytest_internals.capture_files(config)
        hello = messages.PytestHello(link.token, link.rank, self._worker, link.pid, entry, captures)
        welcome = link.ask(hello, messages.Welcome)
        self._welcome, self._lockstep, self._mpi_size = welcome, welcome.lockstep, welcome.mpi_size
        if process.cannot_measure:
            self._refuse(f"coverage could not start: {process.cannot_measure}.")
        selector.read_arguments()
        if not selector.choose_arguments():
            link.give_up(messages.NotInStage(selector.user_paths))
        self._junit = options.junit_file(config) if self._worker is None and link.rank == 0 else None
        if self._worker is None:
            self._send_options()
        rank = link.rank if self._lockstep else None
        options.adapt(config, rank, welcome, colour=selector.colour)
        if welcome.lane:
            options.keep_apart(config, welcome.lane, os.path.join(process.launch, JUNIT_FILE) if self._junit else None)
            self._junit = None
        self._progress = EachTest(link, welcome, self._after_test, self._accept)
        for plugin in (self._progress, self._progress.teardown, Workers(config, link, welcome.port)):
            config.pluginmanager.register(plugin, f"nox-stages-{type(plugin).__name__.lower()}")
        if process.usage:
            from nox_stages_agent.plugin.usage import Owners

            config.pluginmanager.register(Owners(process.usage, self.planned_id), "nox-stages-owners")

    def _send_options(self) -> None:
        config = self._config
        configured = messages.Configured(
            maxfail=config.option.maxfail or 0,
            cache=options.cache_folder(config),
            debugging=options.is_debugging(config),
            uncaptured=config.getoption("capture", "no") != "fd",
            narrowed=self._selector.narrowed,
            paths=self._selector.user_paths,
            junit=self._junit,
            junit_prefix=config.getoption("junitprefix", None),
            other_reports=options.other_reports(config),
            only_lists=config.option.collectonly,
        )
        self._link.send(configured)

    def _refuse(self, reason: str) -> None:
        self._link.give_up(messages.Refused(reason))

    @property
    def _reached_maxfail(self) -> bool:
        return 0 < (self._config.option.maxfail or 0) <= self._failed_reports

    def planned_id(self, item: pytest.Item) -> str:
        """The same on every rank, which the item's own id need not be."""
        return self._planned_ids.get(item, item.nodeid)

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session
        if self._lockstep and self._link.rank == 0:
            options.hide_summary(self._config)
        elif self._welcome.only_collects:
            options.hide_counts(self._config)

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        path = str(collection_path)
        return self._selector.ignores(path) or self._selector.is_for_another_launch(path) or None

    @pytest.hookimpl(tryfirst=True)
    def pytest_itemcollected(self, item: pytest.Item) -> None:
        item.stash[collection.ORIGINAL_ID] = item.nodeid

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Wrapper:
        with data_folders.untraced(collector, self._process):
            result = yield
        if result.excinfo:
            return
        report: pytest.CollectReport = result.get_result()
        self._census.note(collector, report)
        if not report.passed:
            tolerated = self._config.option.continue_on_collection_errors
            test = printable(report.nodeid or ".")
            if self._link.ask(messages.NotCollected(test, describe(report), tolerated), messages.Decision).yes:
                # A file that is known not to import must not keep the other tests from running.
                report.outcome, report.longrepr = "skipped", (str(collector.path), 0, "known failure")
        elif self._clock() > self._pinged_at + 1:
            self._pinged_at = self._clock()
            self._link.send(messages.StillWorking())

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> Wrapper:
        """Comes after every other plugin has marked, dropped and ordered the tests."""
        self._refuse_unsupported_releases(session)
        items = [item for item in session.items if self._selector.keeps(item, collection.original_id(item))]
        all_marks = list(map(collection.marks_of, items))
        tests = self._with_needs(collection.describe(items, all_marks), items)
        if any(
            test.timeout is None and marks.keys() & timeouts.MARKERS
            for test, marks in zip(tests, all_marks, strict=True)
        ):
            limits = timeouts.CallLimits(lambda limit: self._link.send(messages.RestartClock(limit)))
            self._config.pluginmanager.register(limits, "nox-stages-call-limits")
        self._refuse_foreign_mpi()
        self._save_now_and_then()
        if self._link.rank == 0 and self._selector.collects_all:
            kept = {item: test.id for item, test in zip(items, tests, strict=True)}
            self._link.send(self._census.finish(kept, self._config.option.markexpr, self._selector.markers))
        paths = {file: [path] for file, path in self._census.files.items()} | collection.paths_of(tests, items)
        answer = self._link.ask(messages.Collected(tests, paths), messages.RunTests)
        self._items = items
        chosen = self._accept(answer)
        dropped = [item for item in session.items if item not in self._planned_ids]
        may_run_later = self._welcome.lane or (self._welcome.only_collects and not chosen)
        if dropped and not may_run_later:
            self._config.hook.pytest_deselected(items=dropped)
        # xdist compares its workers' ids now, and then hands out positions. So for that moment each item is
        # represented by the one that bears the id which it has in the other workers.
        by_id = {test.id: item for test, item in zip(tests, items, strict=True)} if self._worker else {}
        stand_ins = [by_id.get(test, item) for item, test in self._planned_ids.items()]
        session.items[:] = stand_ins
        yield
        if stand_ins != chosen:
            session.items[:] = chosen

    def _with_needs(self, tests: list[CollectedTest], items: list[pytest.Item]) -> list[CollectedTest]:
        if (declarations := self._welcome.declarations) is None:
            return tests
        pairs = zip(tests, items, strict=True)
        try:
            return [needs.add_to(test, item, declarations, lockstep=self._lockstep) for test, item in pairs]
        except needs.NotACountError as error:
            self._link.give_up(messages.Refused(printable(str(error))))

    def _accept(self, tests: messages.RunTests) -> list[pytest.Item]:
        positions = {self._items[position]: position for position in tests.positions}
        self._planned_ids |= dict(zip(positions, tests.ids, strict=True))
        self._progress.expect(positions)
        return list(positions)

    def _refuse_unsupported_releases(self, session: pytest.Session) -> None:
        try:
            pytest_internals.check(session)
            if self._lockstep:
                torch_internals.check()
        except Unsupported as error:
            self._refuse(f"{error}.")

    def _refuse_foreign_mpi(self) -> None:
        """Under another MPI's launcher, every rank believes itself alone, and most tests pass."""
        mpi = sys.modules.get("mpi4py.MPI") if self._mpi_size else None
        if mpi and mpi.Is_initialized() and not mpi.Is_finalized():
            size, expected, self._mpi_size = mpi.COMM_WORLD.Get_size(), self._mpi_size, 0
            if size != expected:
                self._refuse(
                    f"MPI sees a world of {size}, not of {expected}: the launcher does not belong to the MPI library "
                    "that mpi4py loaded. Use that library's mpirun, "
                    "or give srun its `--mpi=` option in `launcher-args`."
                )

    def _after_test(self, item: pytest.Item) -> None:
        self._refuse_foreign_mpi()
        if self._is_traced and sys.gettrace() is None:
            test = item.nodeid.partition("[")[0]  # a parameter may be a secret
            self._process.note_gap(f"stopped being measured at {test}, which removed the trace function")
            self._is_traced = False
        self._save_now_and_then()

    def _save_now_and_then(self) -> None:
        if self._clock() - self._saved_at >= _SAVE_EVERY:
            self._process.save(final=False)
            self._saved_at = self._clock()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._failed_reports += report.failed and not hasattr(report, "wasxfail")

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Wrapper:
        """Failures that are listed, or will be retried, are taken out of pytest's count.

        Its exit status then speaks only of the session, and so do hooks that act only after a clean run.
        """
        result = yield
        if result.excinfo and result.excinfo[0] is KeyboardInterrupt:
            return  # a supervisor that is cancelling the stage answers nothing, and the teardown is still to come
        if self._link.ask(messages.LoopEnded(), messages.Decision).yes:
            session.testsfailed = max(0, session.testsfailed - self._failed_reports)
            if self._reached_maxfail and result.excinfo and "stopping after" in str(result.excinfo[1]):
                result.force_result(True)

    def pytest_enter_pdb(self) -> None:
        self._is_traced = False
        self._link.send(messages.DebuggerEntered())

    def pytest_leave_pdb(self) -> None:
        self._link.send(messages.DebuggerLeft())

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._stop_reason = printable(str(excinfo.value)) or excinfo.typename

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Wrapper:
        self._link.send(messages.StillWorking())
        result = yield
        if result.excinfo and not self._progress.teardown.has_reported(result.excinfo[1]):
            error = result.excinfo[1]
            if not isinstance(error, pytest.exit.Exception):  # which sets the exit status
                self._link.send(messages.SharedError("", describe_error(error)))
        # xdist kills a worker that is slow to exit, so it cannot wait until then.
        self._process.save()
        finished = messages.SessionFinished(
            int(session.exitstatus),
            self._stop_reason,
            self._reached_maxfail,
            self._progress.in_test,
            bool(result.excinfo),
        )
        self._link.send(finished)

    @pytest.hookimpl(trylast=True)
    def pytest_unconfigure(self) -> None:
        if self._junit:  # the next launch will overwrite it
            with suppress(OSError):
                shutil.copyfile(self._junit, os.path.join(self._process.launch, JUNIT_FILE))
        # Plugins that wrap `pytest_sessionfinish` may have changed the status since.
        self._link.send(messages.Exiting(int(self._session.exitstatus) if self._session else 0))
