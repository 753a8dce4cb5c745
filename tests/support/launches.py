"""A launch with no processes: a real scheduler and monitor, on a clock that the test moves."""

from nox_stages_agent.protocol import nox_messages, pytest_messages
from nox_stages_agent.protocol.identity import CollectedTest
from nox_stages_agent.protocol.job import Job, KnownFailure
from nox_stages_agent.supervisor.inbox import Disconnected
from nox_stages_agent.supervisor.monitors.base import LaunchContext
from nox_stages_agent.supervisor.scheduler import Scheduler

TEST_TIMEOUT, COLLECT_TIMEOUT = 100, 60


def job(*, listed=(), **fields):
    known = [KnownFailure(test, "id", None, False, "") for test in listed]
    usual = {"known": known, "ranks": 0, "retries": 0, "test_timeout": TEST_TIMEOUT, "collect_timeout": COLLECT_TIMEOUT}
    return Job(**dict.fromkeys(Job._fields) | Job._field_defaults | usual | fields)


class FakePytest:
    def __init__(self, launch, rank, worker):
        self._launch, self._rank, self.received = launch, rank, []
        self.say(pytest_messages.PytestHello("", rank, worker, 1000 + len(launch.pytests), f"{rank}-{worker}", {}))

    def send(self, message):
        self.received.append(message)

    def say(self, *messages):
        for message in messages:
            self._launch.monitor.handle(self, message)

    def disconnect(self):
        self.say(Disconnected())

    def exit(self, status):
        self.disconnect()
        self._launch.monitor.rank_ended(self._rank, status, None)

    def end_session(self, status=0):
        self.say(pytest_messages.LoopEnded(), pytest_messages.SessionFinished(status), pytest_messages.Exiting(status))
        self.exit(status)


class FakeLaunch:
    """Also the monitor's process group. `after` is the stage's previous launch, which `has_successor`."""

    chosen_port = lost_hosts = None

    def __init__(self, kind, job, after=None):
        self.size, self.time, self.pytests, self.ended = job.ranks or 1, 0.0, [], []
        self.probed = []
        self.number = after.number + 1 if after else 1
        self.events = after.events if after else []
        self.scheduler = after.scheduler if after else Scheduler(job, self.events.append)
        if not after:
            if job.command:
                self.scheduler.admit([CollectedTest(job.command)])
            self.scheduler.start(self.number)
        self.monitor = kind(
            LaunchContext(job, self.number, self.scheduler, self, self.events.append, lambda: self.time)
        )
        self.monitor.begin()

    def has_successor(self):
        self.scheduler.finish(self.number, self.monitor.restart_reason)
        return self.scheduler.start(self.number + 1) is not None

    def stacks(self, pid=None):
        return {}

    def probe(self, rank):
        self.probed.append(rank)

    def lost_contact(self):
        return self.lost_hosts

    def end(self, pid=None):
        self.ended.append(pid)

    def connect(self, tests=None, rank=0, worker=None):
        """A pytest that has collected these tests of t.py."""
        self.pytests.append(pytest := FakePytest(self, rank, worker))
        if tests is not None:
            collected = [CollectedTest(f"t.py::{test}") if isinstance(test, str) else test for test in tests]
            pytest.say(pytest_messages.Collected(collected))
        return pytest

    def wait(self, seconds):
        self.time += seconds
        if not self.monitor.is_done():
            self.monitor.check_limits()

    def _all(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def attempts(self):
        return self._all(nox_messages.Attempted)

    @property
    def outcomes(self):
        return [(attempt.test.removeprefix("t.py::"), attempt.outcome) for attempt in self.attempts]

    @property
    def problems(self):
        return [problem.message for problem in self._all(nox_messages.StageProblem)]
