"""Where a run's time went. Sleeps give each phase a lower bound, and nothing here has an upper one."""

from collections import Counter

import pytest

pytestmark = pytest.mark.slow

TESTS = """
    import os, time, calc, pytest
    time.sleep(0.3)

    @pytest.fixture
    def slow():
        time.sleep(0.4)
        yield
        time.sleep(0.2)

    def test_one_rank_is_slower(slow):
        memory = b"x" * (200_000_000 if os.environ["RANK"] == "1" else 1)
        time.sleep(2 * int(os.environ["RANK"]))

    def test_crashes():
        os._exit(calc.one())

    def test_slows_down():
        time.sleep(float(os.environ.get("PAUSE", 0)))
"""
SETTINGS = """
    [tool.nox-stages.stages.unit]
    launcher = "local"
    before = [["sleep", "0.5"]]
    after = [["sleep", "0.25"]]
"""


def test_the_record_and_the_report_account_for_all_of_the_time(make):
    project = make({"tests/test_it.py": TESTS, "conftest.py": "import time\ntime.sleep(0.6)\n"}, SETTINGS)
    project.nox("-s", "unit", ok=False)
    run, seconds = project.run("unit"), Counter()
    for phase in run["timeline"]:
        seconds[phase["name"], phase.get("launch", 0), phase.get("is_relaunch", False)] += phase["seconds"]
    least = {
        ("before", 0, False): 0.5,
        ("start-up", 1, False): 0.6,
        ("collection", 1, False): 0.2,
        ("tests", 1, False): 2.5,
        ("start-up", 2, True): 0.6,
        ("after", 0, False): 0.25,
    }
    assert all(seconds[phase] >= bound for phase, bound in least.items()), seconds
    assert run["timeline"][0]["name"] == "install" and abs(seconds.total() - run["duration"]) < 0.01
    first, second = run["processes"]
    assert (first["name"], second["name"]) == ("rank 0", "rank 1")
    assert first["setup"] >= 0.4 and first["teardown"] >= 0.2 and first["waited"] > 1 and second["call"] >= 2
    assert first["peak_memory"] < 200_000_000 < second["peak_memory"]

    output = project.nox("-s", "unit", "coverage-report", "--", "--stage-env", "PAUSE=1", ok=False)
    assert "test_slows_down" in output.partition("Slower than in the last run")[2]
    page = project.read("stage-results/report/index.html")
    assert "start-up of launch 2: " in page and "Waiting for other ranks" in page and 'id="slower"' in page
