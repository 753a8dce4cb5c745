import json
import shutil
from pathlib import Path

import pytest

import machine

pytestmark = pytest.mark.slow

TESTS = {
    "tests/distributed/test_it.py": """
        import os, random, calc, idna, pytest

        @pytest.mark.parametrize("number", range(8))
        def test_it(number):
            names = ("WORLD_SIZE", "MODE", "NOX_STAGES_SEED", "PYTHONHASHSEED")
            if os.environ["RANK"] == "0":
                with open("seen", "a") as seen:
                    print(number, idna.__version__, *map(os.environ.get, names), file=seen)
            assert calc.one() and not (os.environ.get("HF_TOKEN") and number == 5)
    """
}
SETTINGS = """
    [tool.nox-stages.stages.distributed]
    launcher = "local"
    random-order = true
    pass-env = ["HF_TOKEN"]
"""


def take_seen(project):
    lines = project.read("seen").splitlines()
    (project.root / "seen").unlink()
    return lines


def test_a_zip_replays_with_its_versions_variables_ranks_and_order(fresh, tmp_path):
    project = fresh.make(TESTS, SETTINGS, deps=["idna"])
    commit = project.commit()
    (tmp_path / "old.txt").write_text("idna==3.7")
    then = {"WORLD_SIZE": "3", "HF_TOKEN": "a-secret-value", "UV_CONSTRAINT": str(tmp_path / "old.txt")}
    project.nox("-s", "distributed", "--", "--stage-env", "MODE=fast", "--stage-seed", "11", ok=False, **then)
    seen, record = take_seen(project), project.run("distributed")
    assert len(seen) == 8 and seen != sorted(seen) and seen[0][2:] == "3.7 3 fast 11 12"
    artifact = shutil.make_archive(tmp_path / "artifact", "zip", project.root / "stage-results/runs")

    project.commit()
    output = project.nox("-s", "replay", "--", artifact)
    assert take_seen(project) == seen
    before_the_tests = output.partition("test session starts")[0]
    assert f"cannot match commit: the run was of {commit}" in before_the_tests
    assert "cannot match secret: the value of HF_TOKEN was not recorded, and it is not set here" in before_the_tests
    assert "differed" not in output and "from the shell overrides" not in output

    project.nox("-s", "replay", "--", record["id"], "--stage-failed", ok=False, HF_TOKEN="another-secret")
    assert take_seen(project) == ["5 3.7 3 fast 11 12"]
    assert project.run("distributed") == record
    [again] = project.root.glob("stage-results/replays/*/run.json")
    assert [test["outcome"] for test in json.loads(again.read_text())["tests"]] == ["failed"]


def test_it_uses_the_recorded_python_and_misses_a_test_that_has_gone(make, tmp_path):
    python = machine.python("3.13")
    source = "import sys, calc\ndef test_one():\n    assert calc.one() and sys.version_info[:2] == (3, 13)\n"
    project = make({"tests/test_it.py": source})
    tests = [{"id": f"tests/test_it.py::{name}", "outcome": "passed", "duration": 0} for name in ("test_one", "gone")]
    record = {"format": 1, "stage": "unit", "status": "passed", "reason": "", "tests": tests, "session": "unit"}
    record |= {"id": "\x1b[2J", "finished": True, "started": "", "inputs": {"python_version": "3.13.0"}}
    (tmp_path / "run.json").write_text(json.dumps(record))
    path = f"{project.env['PATH']}:{Path(python).parent}"
    output = project.nox("-s", "replay", "--", str(tmp_path), ok=False, PATH=path)
    assert "unit_py3.13: 1 not-run, 1 passed" in output and "\x1b[2J" not in output


def test_it_drops_no_failure_of_collection_and_finds_a_test_whose_id_was_hidden(make):
    files = {
        "tests/test_it.py": "import os, calc, pytest\n@pytest.mark.parametrize('key', [os.environ['KEY']])\n"
        "def test_key(key): assert calc.one()",
        "tests/test_gone.py": "import absent",
        "tests/sub/conftest.py": "import absent",
        "tests/sub/test_inner.py": "def test_inner(): assert 0",
    }
    settings = '[tool.nox-stages]\npass-env = ["KEY"]\npytest-args = ["--continue-on-collection-errors"]'
    project = make(files, settings)
    project.nox("-s", "unit", ok=False, KEY="a-long-secret")
    for name in ("test_gone.py", "sub/conftest.py"):
        (project.root / "tests" / name).unlink()
    project.nox("-s", "replay", "--", project.run("unit")["id"], ok=False, KEY="another-secret")
    [again] = project.root.glob("stage-results/replays/*/run.json")
    assert {test["id"]: test["outcome"] for test in json.loads(again.read_text())["tests"]} == {
        "tests/test_it.py::test_key[***]": "passed",
        "tests/sub/test_inner.py::test_inner": "failed",
        "tests/test_gone.py": "not-run",
    }


def test_words_choose_among_the_recorded_tests(make):
    project = make({"tests/test_it.py": "import calc\ndef test_one(): assert calc.one()\ndef test_two(): assert 0"})
    project.nox("-s", "unit", "--", "tests", ok=False)
    for words in (["-k", "one"], ["tests/test_it.py::test_one"]):
        assert ": 1 passed (" in project.nox("-s", "replay", "--", project.run("unit")["id"], *words)
