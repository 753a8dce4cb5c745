import json

import pytest

from calls import call
from nox_stages.commands.ci_jobs import list_jobs
from nox_stages.util.errors import StageError
from projects import PASSING

SETTINGS = """
    [tool.nox-stages]
    stages.unit.ci.on = ["push"]
    [tool.nox-stages.stages.distributed]
    world-size = [1, 2]
    matrix.gpu = ["a"]
    ci = { share-job = ["world-size"], runners = [["x", "y"]], env.pull-request.A = "b c", system-packages = ["g++"] }
"""


@pytest.fixture
def listed(here, capfd):
    def listed(*args):
        list_jobs(call(here, *args))
        return json.loads(capfd.readouterr().out)

    here.make({"tests/test_it.py": PASSING, "tests/distributed/test_ranks.py": PASSING}, SETTINGS)
    return listed


def test_it_lists_what_the_gate_will_require(listed):
    sessions = ["distributed(world_size=1, gpu='a')", "distributed(world_size=2, gpu='a')"]
    assert listed() == [
        {
            "id": "distributed-w1-2-gpu-a-on-x-y",
            "name": "distributed(world_size=1|2, gpu='a') on x+y",
            "stage": "distributed",
            "sessions": sessions,
            "args": ["--stage-label", "x+y", "--stage-env=A=b c"],
            "command": f'''nox -s "{sessions[0]}" "{sessions[1]}" -- --stage-label x+y '--stage-env=A=b c\'''',
            "prepare": f'nox -s ci-prepare -- "{sessions[0]}" --stage-label x+y',
            "runner": ["x", "y"],
            "image": None,
            "matrix": {"gpu": "a"},
            "secrets": [],
            "needs": [],
            "allow_failure": False,
            "minutes": 615,
            "artifact": "run-distributed-w1-2-gpu-a-on-x-y",
            "provider": "github",
        }
    ]
    assert [job["stage"] for job in listed("--all")] == ["unit", "distributed"]
    with pytest.raises(StageError, match="Did you mean --all"):
        listed("--al")


def test_on_github_it_also_gives_outputs(listed, tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_EVENT_NAME", "workflow_dispatch")
    monkeypatch.setenv("GITHUB_OUTPUT", str(tmp_path / "output"))
    jobs = listed()
    outputs = dict(line.split("=", 1) for line in (tmp_path / "output").read_text().splitlines())
    assert outputs.pop("commits") == ""
    assert {name: json.loads(text) for name, text in outputs.items()} == {"jobs": jobs, "switched-off": ["unit"]}
    assert jobs[0]["args"] == ["--stage-label", "x+y"]
