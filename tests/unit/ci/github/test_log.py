import os

import pytest
from msgspec.structs import replace

from calls import record
from nox_stages.ci.providers import current_log
from nox_stages.results import record as records
from nox_stages.terminal import announce
from nox_stages.util import console
from nox_stages.util.ci_log import Annotation
from nox_stages_agent.redact import Redactor

TEST = "tests/test_it.py::test_one"


@pytest.fixture
def annotations(here, monkeypatch, capfd):
    here.write({"tests/test_it.py": "", "tests/conftest.py": ""})
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(here.root.parent))

    def annotations(run, **keywords):
        with console.using_ci_log(current_log(os.environ)):
            announce.end(run, here.root, **keywords)
        return [line for line in capfd.readouterr().out.splitlines() if line.startswith("::")]

    return annotations


def failed(outcome="failed", **attempt):
    attempts = (records.Attempt(launch=1, outcome=outcome, duration=0, **attempt),)
    test = records.TestResult(id=TEST, outcome=outcome, duration=0, message="a\n::error::b", attempts=attempts)
    return replace(record(status="failed"), tests=(test,))


@pytest.mark.parametrize(
    ("run", "place"),
    [
        (failed(file="tests/conftest.py", line=4), "conftest.py,line=4"),
        (failed("crashed"), "test_it.py,line=1"),
    ],
)
def test_a_failure_is_placed_in_the_repository(annotations, run, place):
    [line] = annotations(run)
    assert line.startswith(f"::error file=project/tests/{place},title=") and line.endswith("::a%0A::error::b")


def test_another_repositorys_test_is_not_placed_in_this_one(annotations):
    [line] = annotations(failed(file="tests/test_it.py", line=4), own_tests=False)
    assert line.startswith("::error title=")


def test_a_failure_with_no_test_to_blame_is_annotated_too(annotations, monkeypatch):
    run = record(outcomes={}, status="failed", reason="the install failed")
    assert annotations(run) == ["::error title=unit_py3 failed::the install failed"]
    monkeypatch.delenv("GITHUB_ACTIONS")
    assert annotations(run) == []


def test_at_most_ten_errors_are_annotated_and_secrets_are_redacted_before_escaping(capfd, monkeypatch):
    monkeypatch.setattr(console._State, "redactor", Redactor({"top:secret%value"}))
    with console.using_ci_log(current_log({"GITHUB_ACTIONS": "true"})):
        console.annotate([Annotation("a top:secret%value", "b top:secret%value")] * 11)
    assert capfd.readouterr().out.splitlines() == ["::error title=a ***::b ***"] * 10


@pytest.mark.parametrize(("running", "lines"), [("true", ["::group::a b", "inside", "::endgroup::"]), ("", ["inside"])])
def test_groups_and_the_job_summary_exist_only_on_github(capfd, tmp_path, running, lines):
    summary = tmp_path / "summary.md"
    summary.write_text("earlier ")
    with console.using_ci_log(current_log({"GITHUB_ACTIONS": running, "GITHUB_STEP_SUMMARY": str(summary)})):
        with console.group("a\nb"):
            console.show("inside")
        console.add_job_summary("ours")
    assert capfd.readouterr().out.splitlines() == lines
    assert summary.read_text() == ("earlier ours" if running else "earlier ")


def test_each_cause_has_one_annotation(annotations):
    run = failed(file="tests/test_it.py", line=4)
    many = [replace(run.tests[0], id=f"{TEST}[{n}]", message=f"ValueError: {n}") for n in range(300)]
    rare = replace(run.tests[0], message="AssertionError: \nNot equal")
    frequent, other = annotations(replace(run, tests=(*many, rare)))
    assert "title=300 failed%3A tests/" in frequent and frequent.endswith(f"In {TEST} (300 cases)")
    assert other.endswith("::AssertionError: Not equal")
