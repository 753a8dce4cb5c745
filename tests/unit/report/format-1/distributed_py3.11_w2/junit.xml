<?xml version='1.0' encoding='utf-8'?>
<testsuites><testsuite name="distributed_py3.11_w2" time="10.920" timestamp="2026-12-25T04:55:24+00:00" tests="5" failures="1" errors="0" skipped="2"><testcase classname="tests.distributed.test_ranks" name="test_passes" time="0.007" /><testcase classname="tests.distributed.test_ranks" name="test_fails" time="0.050"><failure message="rank 1: ValueError: only rank 1 fails" type="failed">[rank 1] failed: ValueError: only rank 1 fails
def test_fails():
        if RANK:
&gt;           raise ValueError("only rank 1 fails")
E           ValueError: only rank 1 fails

tests/distributed/test_ranks.py:8: ValueError

[rank 0] passed</failure><rerunFailure message="rank 1: ValueError: only rank 1 fails" type="failed"><stackTrace>[rank 1] failed: ValueError: only rank 1 fails
def test_fails():
        if RANK:
&gt;           raise ValueError("only rank 1 fails")
E           ValueError: only rank 1 fails

tests/distributed/test_ranks.py:8: ValueError

[rank 0] passed</stackTrace></rerunFailure></testcase><testcase classname="tests.distributed.test_ranks" name="test_flaky" time="0.007"><flakyFailure message="rank 0: assert not True" type="failed"><stackTrace>[ranks 0-1] failed: assert not True
def test_flaky():
        calc.three()
        mark = pathlib.Path(f"tried-{RANK}")
        first = not mark.exists()
        mark.touch()
&gt;       assert not first
E       assert not True

tests/distributed/test_ranks.py:14: AssertionError</stackTrace></flakyFailure></testcase><testcase classname="tests.distributed.test_ranks" name="test_known" time="0.013"><skipped message="known failure: a listed fault (known.txt:1)" type="known-failure">[ranks 0-1] failed: assert False
def test_known():
&gt;       assert False
E       assert False

tests/distributed/test_ranks.py:16: AssertionError</skipped></testcase><testcase classname="tests.distributed.test_ranks" name="test_skips" time="0.011"><skipped message="not here" type="skipped" /></testcase></testsuite></testsuites>