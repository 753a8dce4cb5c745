"""The chart of each GPU's tests."""

from nox_stages.report import gpu_chart
from nox_stages.results import store
from nox_stages.results.schedule import Schedule, Turn

GPUS = ("GPU 2", "GPU 3")


def test_the_report_draws_each_gpus_tests_and_says_how_busy_they_were(checkout):
    turns = (Turn("t.py::pair", "passed", 0, 5, (0, 1)), Turn('t.py::"><b>', "failed", 5, 5, (1,)))
    checkout.store(schedule=Schedule(gpus=GPUS, turns=turns))
    checkout.publish()
    assert "2 GPUs, busy for 75% of 10" in checkout.summary
    assert checkout.page.count('style="left:0.00%;width:50.00%" title="t.py::pair: passed') == 2
    assert 'class="broke" style="left:50.00%;width:50.00%" title="t.py::&#34;&gt;&lt;b&gt;: failed' in checkout.page


def test_short_tests_share_a_block_that_shows_their_failure(checkout):
    turns = [Turn(f"t.py::{n}", "failed" if n == 777 else "passed", n, 1, (0,)) for n in range(50_000)]
    run = store.read(checkout.store(schedule=Schedule(gpus=GPUS, turns=tuple(turns))))
    [chart] = gpu_chart.of_runs([run])
    assert len(chart.rows[0].blocks) < 300
    assert [block.title.partition(",")[0] for block in chart.rows[0].blocks if block.style == "broke"] == [
        "t.py::777: failed"
    ]
