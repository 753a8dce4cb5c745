"""What all monitors share."""

from launches import TEST_TIMEOUT, FakeLaunch, job
from nox_stages_agent.protocol.pytest_messages import TestStarted as Started
from nox_stages_agent.supervisor.monitors.independent import IndependentMonitor


class SlowToStop(FakeLaunch):
    def end(self, pid=None):
        self.time += 2


def test_a_stopped_test_lasts_no_longer_than_the_phase_of_the_tests():
    launch = SlowToStop(IndependentMonitor, job())
    launch.connect("a").say(Started(0))
    launch.wait(TEST_TIMEOUT + 1)
    assert [(attempt.outcome, attempt.duration) for attempt in launch.attempts] == [("timeout", TEST_TIMEOUT + 1)]


def test_a_long_crash_report_keeps_its_innermost_frames():
    monitor = FakeLaunch(IndependentMonitor, job()).monitor
    report = (
        'Fatal Python error: Segmentation fault\n  File "t.py", line 1 in f\nExtension modules: ' + "scipy, " * 3000
    )
    for text in ("noise\n" * 50_000, report):
        monitor.note_output(0, text.encode())
    assert monitor.last_output(0).endswith(report) and monitor.last_output(0).count("noise") < 2000
