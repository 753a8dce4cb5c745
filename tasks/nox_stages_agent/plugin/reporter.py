"""Tells the supervisor what this pytest process does, and waits for its word where ranks must agree."""

import os
import sys
import time
from collections import Counter
from collections.abc import Generator
from contextlib import suppress
from functools import partial
from inspect import isgeneratorfunction
from os import getpid  # bound once, since tests replace it
from pathlib import Path
from typing import Any

import pytest

from nox_stages_agent.inside.process import Process
from nox_stages_agent.job import ADDRESS_FILE, SUPERVISOR_VARIABLE, read_json
from nox_stages_agent.plugin import options
from nox_stages_agent.plugin.outcomes import Tally, describe, printable
from nox_stages_agent.plugin.selection import Selector
from nox_stages_agent.wire import Message, Wire, connect

Wrapper = Generator[None, Any, None]
_SAVE_EVERY = 1.0  # seconds of finished tests that a crash may cost


class Reporter:
    def __init__(self, config: pytest.Config, selector: Selector, process: Process) -> None:
        self._config = config
        self._process = process
        self._clock = time.monotonic  # out of reach of tests that freeze time
        self._saved_at = self._pinged_at = self._clock()
        self._tracer = sys.gettrace()
        self._positions: dict[pytest.Item, int] = {}
        self._tally: Tally | None = None
        self._session: pytest.Session | None = None
        self._pytests_own_status = 0
        self._announced: pytest.Item | None = None
        self._running: pytest.Item | None = None
        self._standing: Counter[str] = Counter()  # wide fixtures whose teardown is still to come
        self._stop_reason = ""
        self._worker = getattr(config, "workerinput", {}).get("workerid")
        welcome = self._connect()
        self._lockstep: bool = welcome["lockstep"]
        self._mpi_size: int = welcome["mpi_size"]
        if process.cannot_measure:
            self._refuse(f"coverage could not start: {process.cannot_measure}. Check the project's coverage settings.")
        self._selector = selector
        selector.read_arguments()
        if not self._selector.choose_arguments():
            self._ask("elsewhere", paths=self._selector.user_paths)
        if self._worker is None:
            self._wire.send(
                "configured",
                maxfail=config.option.maxfail or 0,
                cache=options.cache_folder(config),
                debugging=options.is_debugging(config),
                uncaptured=config.getoption("capture", "no") != "fd",
                narrowed=self._selector.narrowed,
                paths=self._selector.user_paths,
            )
        options.adapt(config, self._rank if self._lockstep else None, welcome["maxfail"])

    def _connect(self) -> Message:
        address = read_json(self._process.launch, ADDRESS_FILE)
        reached = os.environ.get(SUPERVISOR_VARIABLE)  # where this rank's parent found it
        connection = connect([reached] if reached else address["hosts"], address["port"])
        self._wire = Wire.over_socket(connection)
        self._rank = int(os.environ["RANK"]) if reached else 0
        self._pid = getpid()
        if sys.platform != "win32":
            # A forked child would hold the connection open, and hide this process's death.
            os.register_at_fork(after_in_child=lambda: _drop(connection))
        entry = os.path.basename(self._process.entry)
        return self._ask(
            "pytest",
            token=address["token"],
            rank=self._rank,
            worker=self._worker,
            pid=self._pid,
            entry=entry,
            captures=options.capture_files(self._config),
        )

    def _ask(self, kind: str, **fields: Any) -> Message:
        self._wire.send(kind, **fields)
        answer = self._wire.receive()
        if answer is None:  # the supervisor has gone, so nothing more would be recorded
            os._exit(1)
        return answer

    def _refuse(self, message: str) -> None:
        self._ask("refusal", message=message)

    def pytest_sessionstart(self) -> None:
        if self._lockstep and self._rank == 0:
            options.leave_failures_to_the_suite(self._config)

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        return self._selector.ignores(str(collection_path)) or None

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Wrapper:
        result = yield
        if result.excinfo:
            return
        report: pytest.CollectReport = result.get_result()
        if not report.passed:
            tolerated = self._config.option.continue_on_collection_errors
            test = printable(report.nodeid or ".")
            if self._ask("collector", test=test, part=describe(report), tolerated=tolerated)["excused"]:
                # A file that is known not to import must not keep the other tests from running.
                report.outcome, report.longrepr = "skipped", (str(collector.path), 0, "known failure")
        elif self._clock() > self._pinged_at + 1:
            self._pinged_at = self._clock()
            self._wire.send("progress")

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> Wrapper:
        """Comes after every other plugin has marked, dropped and ordered the tests."""
        items = [item for item in session.items if self._selector.keeps(item)]
        timeouts = {n: limit for n, item in enumerate(items) if (limit := options.own_timeout(item))}
        self._refuse_foreign_mpi()
        self._save_now_and_then()
        answer = self._ask("collected", tests=_unique_ids(items), timeouts=timeouts)
        self._positions = {items[position]: position for position in answer["positions"]}
        if dropped := [item for item in session.items if item not in self._positions]:
            self._config.hook.pytest_deselected(items=dropped)
        session.items[:] = self._positions
        yield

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

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> Wrapper:
        if item not in self._positions:  # made up by a plugin after collection
            yield
            return
        self._tally = tally = Tally()
        self._running = item
        if item is not self._announced:
            self._wire.send("start", position=self._positions[item])
        result = yield
        self._tally = None
        if getpid() != self._pid:  # the test forked, and its child came back here
            os._exit(0)
        if result.excinfo:  # the session is ending, and will say why
            return
        self._refuse_foreign_mpi()
        self._notice_lost_tracer(item)
        self._save_now_and_then()
        fields: dict[str, Any] = {"part": tally.result(), "duration": tally.duration, "exits": tally.exits}
        self._running = None
        if not self._lockstep:
            self._wire.send("finish", **fields)
            return
        # One message for each test instead of two: ranks often have every core busy.
        self._announced = nextitem
        fields["fixtures"] = sorted(self._standing.elements())
        answer = self._ask("finish", **fields, following=self._positions.get(nextitem) if nextitem else None)
        if not answer["proceed"]:  # this ends pytest's loop, and leaves its exit status to say the rest
            del item.session.items[item.session.items.index(item) + 1 :]

    def _notice_lost_tracer(self, item: pytest.Item) -> None:
        if self._tracer is not None and sys.gettrace() is None:
            self._process.note_trouble(f"stopped being measured at {item.nodeid}, which removed the trace function")
            self._tracer = None

    def _save_now_and_then(self) -> None:
        if self._clock() - self._saved_at >= _SAVE_EVERY:
            self._process.save(final=False)
            self._saved_at = self._clock()

    @pytest.hookimpl(tryfirst=True, hookwrapper=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Wrapper:
        if self._tally and self._lockstep:
            self._tally.note_exit(call)
        yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: pytest.FixtureRequest) -> Wrapper:
        """pytest blames the teardown of a wide fixture on whichever test comes last."""
        result = yield
        if fixturedef.scope != "function" and _can_tear_down(fixturedef) and not result.excinfo:
            self._standing[fixturedef.argname] += 1
            request.addfinalizer(partial(self._before_tearing_down, fixturedef.argname))

    def _before_tearing_down(self, fixture: str) -> None:
        self._standing[fixture] -= 1
        if self._running and fixture not in getattr(self._running, "fixturenames", ()) and getpid() == self._pid:
            self._wire.send("others_fixture", name=fixture)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._tally and (part := self._tally.add(report)):
            self._wire.send("failing", part=part, exits=self._tally.exits)

    def pytest_enter_pdb(self) -> None:
        self._tracer = None
        self._wire.send("debugger")

    def pytest_leave_pdb(self) -> None:
        self._wire.send("debugger_left")

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if error and not hasattr(node, "workeroutput"):
            status = None
            with suppress(Exception):  # execnet offers no public way to the status
                status = node.gateway._io.popen.wait(timeout=2)
            self._wire.send("worker_down", worker=node.gateway.id, status=status)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._stop_reason = printable(str(excinfo.value)) or excinfo.typename

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> Wrapper:
        self._session, self._pytests_own_status = session, exitstatus
        _keep_statuses_identical()
        self._wire.send("progress")
        yield
        # xdist kills a worker that is slow to exit, so it cannot wait until then.
        self._process.save()
        maxfail = bool(self._config.option.maxfail) and session.testsfailed >= self._config.option.maxfail
        in_test, status = self._running is not None, int(session.exitstatus)
        self._wire.send("closing", reason=self._stop_reason, maxfail=maxfail, status=status, in_test=in_test)

    @pytest.hookimpl(trylast=True)
    def pytest_unconfigure(self) -> None:
        # Plugins that wrap `pytest_sessionfinish` may have changed the status since.
        status = self._session.exitstatus if self._session else 0
        # By identity, which tells a plugin's plain 1 from pytest's own TESTS_FAILED.
        self._wire.send("exiting", status=int(status), overruled=status is not self._pytests_own_status)


def _can_tear_down(fixturedef: Any) -> bool:
    is_pytests_own = str(getattr(fixturedef.func, "__module__", "")).startswith("_pytest.")
    return isgeneratorfunction(fixturedef.func) or ("request" in fixturedef.argnames and not is_pytests_own)


def _keep_statuses_identical() -> None:
    """Plugins such as syrupy `|` their verdict into the status. One that adds nothing must leave it the same object."""

    def combine(status: int, other: int) -> int:
        return status if other is status or other == 0 else int(status) | int(other)

    for name in ("__or__", "__ror__"):
        setattr(pytest.ExitCode, name, combine)


def _drop(connection: Any) -> None:
    with suppress(OSError):
        os.close(connection.detach())


def _unique_ids(items: list[pytest.Item]) -> list[str]:
    """Some plugins, and `--keep-duplicates`, collect one id several times."""
    seen: Counter[str] = Counter()
    ids = []
    for item in items:
        seen[item.nodeid] += 1
        ids.append(printable(item.nodeid) + (f" #{seen[item.nodeid]}" if seen[item.nodeid] > 1 else ""))
    return ids
