from nox_stages.terminal import failure_text, stacks
from nox_stages.util.text import format_ranks
from nox_stages_agent.protocol.outcomes import ProcessStack, RankResult


def render(results):
    return failure_text.as_text(failure_text.details(results, lambda _: None))


def test_ranks_are_given_as_ranges():
    assert [format_ranks(ranks) for ranks in ([3], [0, 1, 2, 5, 7, 8])] == ["rank 3", "ranks 0-2, 5, 7-8"]


def test_failures_that_differ_only_by_addresses_come_once():
    results = [RankResult("failed", "boom", rank, text=f"<Model at 0x7f{rank}>") for rank in (1, 0)]
    assert render(results) == "[ranks 0-1] failed: boom\n<Model at 0x7f1>"


def test_ranks_that_died_together_keep_their_own_last_output():
    results = [RankResult("crashed", "gone", 0), RankResult("crashed", "gone", 1, captured="MPI_Abort")]
    assert render(results) == "[rank 0] crashed: gone\n\n[rank 1] crashed: gone\nMPI_Abort"


def test_a_timeout_is_placed_at_the_tests_own_line():
    frames = [("/work/src/x.py", 3), ("/work/tests/t.py", 5), ("/work/tests/t.py", 9), ("/work/other_tests/t.py", 1)]
    dump = "\n".join(f'  File "{path}", line {line} in f' for path, line in frames)
    assert stacks.line_in("tests/t.py", [RankResult("timeout", stacks=[ProcessStack(1, "", "", dump, "")])]) == 9


def test_several_stopped_ranks_are_plural():
    assert render([RankResult("stopped", "was stopped", rank) for rank in (0, 2)]) == "[ranks 0, 2] were stopped"
