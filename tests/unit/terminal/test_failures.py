from nox_stages.terminal.failures import FailureLog
from nox_stages.terminal.output import Output
from nox_stages_agent.protocol.outcomes import ProcessStack, RankResult
from nox_stages_agent.redact import Redactor


def test_each_ranks_log_gets_its_own_traceback_or_stack(tmp_path):
    redactor = Redactor(["hunter22"])
    output = Output(tmp_path, redactor, has_ranks=True, quiet=True)
    stack = ProcessStack(1, "pytest", "0", '  File "t.py", line 9 in test_it', "")
    results = [
        RankResult(
            "failed", "KeyError: \nhunter22", 1, "E   KeyError: \nE   hunter22\n\nt.py:3: KeyError", file="t.py"
        ),
        RankResult("stopped", "was stopped", 0, stacks=[stack]),
        RankResult("passed", rank=2),
    ]
    logged = FailureLog(lambda _: None, output, redactor).add("FAILED t.py::test_it", "", results)
    output.close()
    assert (logged.summary, logged.raised_at) == ("KeyError: ***", "t.py:3")
    logs = {log.stem: log.read_text() for log in tmp_path.glob("rank-*.log")}
    assert logs.keys() == {"rank-0", "rank-1"}
    assert "t.py:3: KeyError" in logs["rank-1"] and "hunter22" not in logs["rank-1"]
    assert "line 9, in test_it" in logs["rank-0"] and "KeyError" not in logs["rank-0"]
