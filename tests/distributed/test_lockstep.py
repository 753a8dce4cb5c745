"""pytest on every rank: one outcome for each test, whatever single ranks do."""

from xml.etree import ElementTree

import pytest

import machine
from ranks import TABLE, on_gloo, on_mpi, without_collectives


def failure_text(project, name):
    [test] = [test for test in project.run("distributed")["tests"] if test["id"].endswith(name)]
    return test["attempts"][0]["text"]


def test_a_rank_fails_while_the_other_waits_holding_the_gil(make):
    project = on_mpi(
        make,
        """
        def test_uneven():
            assert rank == 0, "only on rank 1"
            calc.one()
            total(1)
        """,
    )
    output = project.nox("-s", "distributed", "coverage-report", ok=False)
    assert project.outcomes("distributed") == {"test_uneven": "failed", "test_afterwards": "passed"}
    assert output.index("[rank 1] failed: AssertionError: only on rank 1") < output.index(
        "[rank 0] was still in the test"
    )
    assert project.covered() == {"one"}
    [folder] = project.folders("distributed")
    cases = ElementTree.parse(folder / "junit.xml").iter("testcase")
    assert {case.get("name"): [child.tag for child in case] for case in cases} == {
        "test_uneven": ["failure"],
        "test_afterwards": [],
    }
    assert {"rank-0.log", "rank-1.log"} <= {log.name for log in (folder / "logs").iterdir()}


@pytest.mark.xdist_group("torch")
def test_a_rank_that_waits_for_the_failed_one_is_named_and_one_that_sleeps_still_fails_by_itself(make):
    tests = """
        def test_uneven():
            dist.broadcast(torch.ones(1), 0)
            assert rank != 1, "at once"
            if rank == 0:
                calc.one()
                if not os.fork():  # it has a copy of the record, and is no rank
                    time.sleep(100)
                total(1)
            dist.all_reduce(torch.ones(1), async_op=True)
            time.sleep(1.5)
            assert False, "a little later"
    """
    project = on_gloo(make, tests, 'launcher = "local"\nworld-size = 3')
    output = project.nox("-s", "distributed", "coverage-report", "--", "-k", "uneven", ok=False)
    sentence = (
        "Collectives: rank 0 waits in all_reduce (number 2); rank 1 stopped after broadcast (number 1); "
        "rank 2 has not finished all_reduce (number 2).\nStack"
    )
    [folder] = project.folders("distributed")
    for text in (output, failure_text(project, "test_uneven"), (folder / "logs/failures.log").read_text()):
        assert sentence in text and "[rank 2] failed: AssertionError: a little later" in text
    assert project.covered() == {"one"}


def test_rank_0_does_not_announce_a_pass_above_another_ranks_failure(make):
    tests = "import os\ndef test_first(): pass\ndef test_second(): assert os.environ['RANK'] == '0'\n"
    project = make({"tests/distributed/test_it.py": tests}, TABLE + 'launcher = "local"')
    output = project.nox("-s", "distributed", ok=False)
    assert project.outcomes("distributed") == {"test_first": "passed", "test_second": "failed"}
    assert "test session starts" in output and "2 passed" not in output
    assert "2 tests collected" in project.nox("-s", "distributed", "--", "--collect-only", "-q")


def test_a_message_that_was_never_received_does_not_reach_the_next_test(make):
    project = on_mpi(
        make,
        """
        def test_both_fail_apart():
            if rank == 0:
                comm.isend("stale", dest=1)
                assert False
            assert False
        def test_next_message():
            if rank == 0:
                comm.send("fresh", dest=1)
            else:
                assert comm.recv(source=0) == "fresh"
        def test_one_skips():
            if rank == 1:
                pytest.skip()
            comm.isend("stale", dest=1)
        def test_message_after_the_skip():
            test_next_message()
        """,
    )
    project.nox("-s", "distributed", ok=False)
    assert list(project.outcomes("distributed").values()) == ["failed", "passed", "passed", "passed", "passed"]


def test_ranks_that_leave_at_the_same_line_are_kept(make):
    project = without_collectives(
        make,
        """
        open(f"started-{rank}", "a").write("x")
        def test_fails(): assert calc.one() == 2
        def test_skips(): pytest.skip()
        @pytest.mark.xfail
        def test_expected(): assert False
        def test_passes(): pass
        """,
    )
    output = project.nox("-s", "distributed", ok=False)
    assert list(project.outcomes("distributed").values()) == ["failed", "skipped", "xfailed", "passed"]
    assert project.read("started-1") == "x"
    assert "[ranks 0-1] failed" in output
    assert output.count(">   def test_fails()") == 1


def test_tests_for_one_rank_need_no_fresh_ranks(make):
    project = on_gloo(
        make,
        """
        open(f"started-{rank}", "a").write("x")
        @pytest.mark.skipif(rank != 0, reason="once is enough")
        def test_marked(): calc.one()
        def test_skips():
            if rank:
                pytest.skip()
        def test_leaves_a_collective():
            if rank:
                pytest.skip()
            import atexit
            atexit.register(os._exit, 0)
            dist.broadcast(torch.ones(1), 0, async_op=True)
        """,
        'launcher = "local"\ncoverage = "off"',
    )
    output = project.nox("-s", "distributed")
    assert "test_leaves_a_collective skipped on some ranks while others began a collective" in output
    assert project.read("started-1") == "xx"


def test_each_test_may_make_its_own_process_group_under_torchrun(make):
    tests = """
        import datetime, os, time, pytest, torch, torch.distributed as dist, calc
        @pytest.mark.parametrize("late", "0101")
        def test_sum(late):
            time.sleep(0.5 * (os.environ["RANK"] == late))
            dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=60))
            dist.all_reduce(total := torch.ones(1))
            dist.destroy_process_group()
            assert total == 2 * calc.one()
    """
    project = make({"tests/distributed/test_it.py": tests}, TABLE + 'launcher = "torchrun"', machine.torch())
    assert "4 passed" in project.nox("-s", "distributed", "--", "-x")


def test_ranks_that_fail_alike_have_time_for_their_teardown(make):
    project = without_collectives(
        make,
        """
        @pytest.fixture
        def slow():
            yield
            time.sleep(6)
            open(f"cleaned-{rank}", "w")
        @pytest.mark.xfail
        def test_expected(slow): assert not calc.one()
        """,
    )
    project.nox("-s", "distributed")
    assert len(list(project.root.glob("cleaned-?"))) == 2


@pytest.mark.parametrize(
    ("ending", "said"),
    [("time.sleep(6); raise OSError('a leak')", "a leak"), ("import atexit; atexit.register(os.abort)", "SIGABRT")],
    ids=["teardown", "exit"],
)
def test_a_skip_on_one_rank_hides_nothing_at_the_end_of_its_session(make, ending, said):
    project = without_collectives(
        make,
        f"""
        @pytest.fixture(scope="module")
        def server():
            yield
            {ending}
        def test_serves(server): calc.one()
        @pytest.mark.skipif(rank != 0, reason="once is enough")
        def test_first_rank(): pass
        def test_last(): pass
        """,
    )
    project.nox("-s", "distributed", ok=False)
    assert list(project.outcomes("distributed").values()) == ["passed"] * 3
    assert said in str(project.run("distributed")["problems"])


def test_a_skip_on_one_rank_is_not_blamed_for_a_teardown_that_waits_for_it(make):
    project = on_mpi(
        make,
        """
        @pytest.fixture(scope="module", autouse=True)
        def group():
            yield
            total(1)
        @pytest.mark.skipif(rank != 0, reason="once is enough")
        def test_first_rank(): calc.one()
        def test_last(): pass
        """,
    )
    project.nox("-s", "distributed")
    assert set(project.outcomes("distributed").values()) == {"passed"}


def test_a_rank_that_is_stopped_after_an_expected_failure_is_named(make):
    project = without_collectives(
        make, "@pytest.mark.xfail\ndef test_it():\n    assert calc.one() > rank; time.sleep(600)"
    )
    assert "rank 0 had not finished, and was stopped" in project.nox("-s", "distributed")
    assert project.outcomes("distributed") == {"test_it": "xfailed"}


def test_last_failed_holds_the_failures_of_every_rank(make):
    project = without_collectives(
        make,
        """
        def test_fails(): assert rank != 1
        def test_passes(): calc.one()
        def test_dies(): rank and os._exit(1)
        """,
    )
    project.nox("-s", "distributed", ok=False)
    project.nox("-s", "distributed", "--", "--lf", ok=False)
    assert project.ran("distributed") == {"test_fails", "test_dies"}


def test_pytest_randomly_seeds_every_rank_from_the_runs_seed(make):
    test = "import calc\ndef test_seed(request):\n    assert calc.one() and request.config.option.randomly_seed == 7"
    project = make({"tests/distributed/test_it.py": test}, TABLE + 'launcher = "local"', ["pytest-randomly"])
    assert "1 passed" in project.nox("-s", "distributed", "--", "--stage-seed=7")


def test_on_eight_ranks_the_odd_one_stands_out(make):
    project = on_mpi(
        make,
        """
        def astray():
            time.sleep(600)
        @pytest.mark.stage_timeout(4)
        def test_deadlock():
            if rank == 7:
                astray()
            comm.recv(source=7)
        """,
        'launcher = "mpirun"\nworld-size = 8',
    )
    project.nox("-s", "distributed", ok=False)
    assert project.outcomes("distributed") == {"test_deadlock": "timeout", "test_afterwards": "passed"}
    text = failure_text(project, "test_deadlock")
    assert [line.partition(" timeout")[0] for line in text.splitlines() if line.startswith("[")] == [
        "[ranks 0-6]",
        "[rank 7]",
    ]
    assert "in astray" in text


@pytest.mark.parametrize(
    ("death", "said"),
    [
        ("os.kill(os.getpid(), signal.SIGSEGV)", "was killed by SIGSEGV"),
        ("os._exit(0)", "exited with code 0"),
        ("comm.Abort(3)", "application called MPI_Abort"),
        ("os.kill(os.getppid(), signal.SIGKILL); time.sleep(60)", "ended by its launcher"),
    ],
)
def test_a_rank_that_dies_costs_one_test(make, death, said):
    project = on_mpi(
        make,
        f"""
        def test_before():
            (calc.one, calc.two)[rank]()
            time.sleep(1.1)
        def test_dies():
            if rank == 1:
                {death}
            total(1)
        """,
    )
    assert said in project.nox("-s", "distributed", "coverage-report", ok=False)
    assert project.outcomes("distributed") == {
        "test_before": "passed",
        "test_dies": "crashed",
        "test_afterwards": "passed",
    }
    assert project.covered() == {"one", "two"}
    assert not project.survivors()


def test_the_first_failure_comes_before_those_that_it_caused(make):
    project = without_collectives(
        make,
        """
        def test_chain(shared_tmp_path):
            if rank == 2:
                (shared_tmp_path / "gone").touch()
                raise ValueError("the cause")
            while not (shared_tmp_path / "gone").exists():
                time.sleep(0.05)
            time.sleep(2)
            raise ConnectionError("the effect")
        """,
        'launcher = "local"\nworld-size = 3',
    )
    project.nox("-s", "distributed", ok=False)
    assert project.run("distributed")["tests"][0]["message"] == "rank 2: ValueError: the cause"
    assert failure_text(project, "test_chain").startswith("[rank 2] failed: ValueError: the cause")


def test_a_failure_is_kept_when_its_teardown_then_hangs(make):
    project = on_mpi(
        make,
        """
        @pytest.fixture
        def barrier_afterwards():
            yield
            comm.barrier()
        def test_uneven(barrier_afterwards):
            assert rank == 0, "only on rank 1"
            comm.recv(source=1)
        """,
    )
    assert "only on rank 1" in project.nox("-s", "distributed", ok=False)
    assert project.outcomes("distributed") == {"test_uneven": "failed", "test_afterwards": "passed"}


def test_different_collections_are_refused_with_the_difference(make):
    project = without_collectives(make, "def test_shared(): pass\nif rank == 1:\n    def test_extra(): pass")
    assert "only on rank 1: tests/distributed/test_it.py::test_extra" in project.nox("-s", "distributed", ok=False)


def test_ranks_that_order_tests_differently_run_them_alike(make):
    project = on_mpi(
        make,
        """
        @pytest.mark.parametrize("word", sorted("abc", reverse=rank == 1))
        def test_word(word):
            assert comm.allgather(word) == [word, word] and calc.one()
        """,
    )
    project.nox("-s", "distributed")
    assert list(project.outcomes("distributed").values()) == ["passed"] * 4


@pytest.mark.parametrize(
    ("fault", "said"),
    [("raise ImportError('not on rank 1')", "not on rank 1"), ("os._exit(7)", "rank 1 exited with code 7")],
)
def test_a_rank_fails_in_collection_while_the_other_waits(make, fault, said):
    project = on_mpi(make, f"if rank == 1:\n    {fault}\ncomm.barrier()\n")
    output = project.nox("-s", "distributed", ok=False)
    assert said in output
    assert "fresh ranks" not in output
    assert not project.survivors()


def test_x_holds_across_fresh_ranks(make):
    tests = "def test_a(): assert rank\ndef test_b(): assert rank\ndef test_c(): pass"
    project = without_collectives(make, tests)
    project.nox("-s", "distributed", "--", "-x", ok=False)
    assert list(project.outcomes("distributed").values()) == ["failed", "not-run", "not-run"]
    project.nox("-s", "distributed", "--", "--maxfail=2", ok=False)
    assert list(project.outcomes("distributed").values()) == ["failed", "failed", "not-run"]


def test_a_session_that_ends_between_tests_blames_none(make):
    project = without_collectives(
        make, "def test_a(request): request.session.shouldstop = 'enough'\ndef test_b(): pass"
    )
    assert "enough" in project.nox("-s", "distributed", ok=False)
    assert project.outcomes("distributed") == {"test_a": "passed", "test_b": "not-run"}


def test_a_launch_that_makes_no_progress_is_not_repeated(make):
    tests = """
        if os.path.exists("crashed"):
            os._exit(5)
        def test_crashes():
            open("crashed", "w"); os._exit(1)
        def test_never(): pass
    """
    project = without_collectives(make, tests)
    assert project.nox("-s", "distributed", ok=False).count("in fresh ranks") == 1
    assert list(project.outcomes("distributed").values()) == ["crashed", "not-run"]


def test_the_debugger_opens_on_the_rank_that_stops(make):
    project = without_collectives(make, "def test_stops():\n    calc.one()\n    if rank == 1:\n        breakpoint()\n")
    assert "1001" in project.nox("-s", "distributed", stdin="p rank + 1000\ncontinue\n")


def test_a_forgotten_breakpoint_does_not_switch_the_limits_off(make):
    project = on_mpi(make, "def test_stops():\n    if rank == 1:\n        breakpoint()\n    total(1)\n")
    assert "[rank 0] was still in the test" in project.nox("-s", "distributed", ok=False)


def test_a_command_rank_that_succeeds_without_saving_fails_the_run(make):
    script = "import ctypes, os, calc\ncalc.one()\nif os.environ['RANK'] == '1':\n    ctypes.CDLL(None)._exit(0)"
    project = make({"train.py": script}, TABLE + 'command = ["python", "train.py"]\nlauncher = "local"')
    assert "coverage is missing from rank 1" in project.nox("-s", "distributed", ok=False)


def test_a_stranger_on_the_channel_is_turned_away(make):
    project = without_collectives(
        make,
        """
        import json, socket
        def test_knocks():
            launch = os.environ["NOX_STAGES_JOB"].split(os.pathsep)[1]
            address = json.load(open(f"{launch}/channel.json"))
            assert calc.one() and address["hosts"] == ["127.0.0.1"]
            forged = {"\\0": "ParentHello", "token": "wrong", "rank": 0, "node": "", "host_name": "", "port": 1}
            for greeting in (b"GET / HTTP/1.0\\r\\n", b"[]\\n", json.dumps(forged).encode() + b"\\n"):
                with socket.create_connection(("127.0.0.1", address["port"]), timeout=60) as stranger:
                    stranger.sendall(greeting)
                    assert stranger.recv(1) == b""
        """,
    )
    project.nox("-s", "distributed")
