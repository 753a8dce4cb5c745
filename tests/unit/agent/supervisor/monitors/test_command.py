"""A command on several ranks, on a fake clock."""

from hypothesis import given
from hypothesis import strategies as st

from launches import TEST_TIMEOUT, FakeLaunch, job
from nox_stages_agent.supervisor.monitors.command import CommandMonitor


@given(st.lists(st.sampled_from([0, 1, -9, "hangs"]), min_size=3, max_size=3), st.permutations(range(3)))
def test_in_any_order_of_exits_the_worst_rank_decides(statuses, order):
    launch = FakeLaunch(CommandMonitor, job(ranks=3, command="train"))
    for rank in order:
        if statuses[rank] != "hangs":
            launch.monitor.rank_ended(rank, statuses[rank], None)
    launch.wait(TEST_TIMEOUT + 1)
    launch.monitor.conclude()
    outcomes = {-9: "crashed", 1: "failed", "hangs": "timeout", 0: "passed"}
    assert launch.outcomes == [("train", next(outcomes[status] for status in outcomes if status in statuses))]
