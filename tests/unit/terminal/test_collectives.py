"""From torch's flight records to the sentence. The entries have the fields that gloo's and NCCL's have."""

import json
from itertools import count

import pytest

from nox_stages.terminal import collectives, failure_text
from nox_stages_agent.protocol.outcomes import ProcessStack, RankResult
from nox_stages_agent.supervisor.collectives import read

GROUPS = {"0": [0, 1, 2], "1": [1, 2]}
IN_C = 'Current thread 0x1 (most recent call first):\n  File "signals.py", line 1 in forced_out_of_c\n'
_clock = count()


def entry(name, number, *, done=True, group=("0", "default_pg"), p2p=0, **fields):
    numbers = {"pg_id": int(group[0]), "collective_seq_id": number, "p2p_seq_id": p2p, "is_p2p": bool(p2p)}
    state = {"state": "scheduled", "retired": done, "time_created_ns": next(_clock)}
    return {"profiling_name": name, "process_group": group, **numbers, **state, **fields}


def progress(rank, *records, stack=IN_C, groups=GROUPS, pid=1):
    dumps = [json.dumps({"entries": entries} if entries else {}) for entries in records]
    return read(json.dumps({"rank": rank, "groups": groups, "records": dumps}), stack, pid)


def said(*ranks):
    return collectives.describe(ranks).removeprefix("Collectives: ").removesuffix(".")


def inside(*functions):
    return IN_C + "".join(f'  File "/torch/distributed/distributed_c10d.py", line 9 in {name}\n' for name in functions)


BROADCAST, WAITING = entry("gloo:broadcast", 1), entry("gloo:all_reduce", 2, done=False)


def test_ranks_at_the_same_point_come_together():
    ranks = [progress(2, [BROADCAST, WAITING]), progress(1, [BROADCAST]), progress(0, [BROADCAST, WAITING])]
    assert said(*ranks) == "ranks 0, 2 wait in all_reduce (number 2); rank 1 stopped after broadcast (number 1)"


def test_a_rank_that_went_on_does_not_wait():
    assert said(progress(0, [WAITING], stack="")) == "rank 0 has not finished all_reduce (number 2)"


def test_each_group_has_its_own_numbers_and_its_first_unfinished_collective_counts():
    in_group = [entry("gloo:barrier", number, done=False, group=("1", "tp")) for number in (1, 2)]
    assert said(progress(1, [WAITING, *in_group])) == (
        "rank 1 waits in all_reduce (number 2) and in barrier (number 1) in group 1 (tp) of ranks 1-2"
    )


def test_the_entries_of_a_destroyed_group_do_not_count():
    anew = entry("gloo:barrier", 1, pg_id=5)
    assert said(progress(0, [WAITING, anew]), progress(1, [WAITING], groups={})) == (
        "rank 0 stopped after barrier (number 1); rank 1 has no collective on record"
    )


@pytest.mark.parametrize(
    ("entries", "stack", "expected"),
    [
        ([BROADCAST], inside("recv", "recv_object_list"), "waits in recv, after broadcast (number 1)"),
        ([WAITING], inside("send"), "waits in send and in all_reduce (number 2)"),
        ([BROADCAST], inside("_new_group_with_tag", "new_group"), "waits in new_group, after broadcast (number 1)"),
        ([BROADCAST], inside("recv") + "\n" + IN_C, "stopped after broadcast (number 1)"),
    ],
)
def test_the_main_threads_stack_shows_what_gloo_does_not_record(entries, stack, expected):
    assert said(progress(0, entries, stack=stack)) == f"rank 0 {expected}"


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ([entry("nccl:all_reduce", 1, done=False, state="completed")], "stopped after all_reduce (number 1)"),
        ([entry("nccl:all_reduce", 1), entry("nccl:recv 0<-1", 1, p2p=1, done=False)], "waits in recv 0<-1"),
        (
            [entry("nccl:send 0->1", 1, p2p=1, done=False), entry("nccl:coalesced", 1, p2p=1)],
            "stopped after batch_isend_irecv",
        ),
    ],
)
def test_nccl(entries, expected):
    assert said(progress(0, [], entries)) == f"rank 0 {expected}"


def test_two_backends_are_told_apart_and_the_later_entry_is_the_last():
    on_gpu, on_cpu = entry("nccl:all_reduce", 7), entry("gloo:barrier", 1)
    assert said(progress(0, [on_cpu], [on_gpu]), progress(1, [], [on_gpu])) == (
        "rank 0 stopped after gloo's barrier (number 1); rank 1 stopped after nccl's all_reduce (number 7)"
    )


def test_two_worlds_are_told_apart():
    assert said(progress(0, [WAITING], pid=7), progress(0, [BROADCAST], pid=8)) == (
        "rank 0 (pid 7) waits in all_reduce (number 2); rank 0 (pid 8) stopped after broadcast (number 1)"
    )


def test_without_a_record_or_with_one_of_another_format_nothing_is_said():
    assert said(progress(0, [], stack=inside("recv"))) == ""
    assert progress(0, [{"process_group": ["0", ""], "name": "all_reduce"}]) is None
    assert read("", "", 1) is None


def test_the_sentence_comes_once_above_the_first_stacks():
    stacks = [[ProcessStack(1, "", "", f'  File "t.py", line {line} in f', "")] for line in (1, 2)]
    results = [
        RankResult("failed", "boom", 2, text="boom"),
        RankResult("stopped", "", 1, stacks=stacks[1]),
        RankResult("stopped", "", 0, stacks=stacks[0], progress=[progress(0, [WAITING])]),
    ]
    firsts = [detail.text.partition("\n")[0] for detail in failure_text.details(results, lambda _: None)]
    assert firsts == ["boom", "Collectives: rank 0 waits in all_reduce (number 2).", "Stack (most recent call last):"]
