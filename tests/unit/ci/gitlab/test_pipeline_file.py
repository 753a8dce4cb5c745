import re

import pytest

import gitlab
import workflows
from calls import call
from nox_stages.ci.gate import diff_base
from nox_stages.ci.gitlab.log import GitLabLog
from nox_stages.ci.selection import select
from nox_stages.commands.ci_generate import generate
from nox_stages.util.errors import StageError
from projects import PASSING, Project

TESTS = {"tests/test_it.py": PASSING, "tests/e2e/test_e2e.py": PASSING}
TOP = f"[tool.nox-stages]\n{workflows.PINNED}"
NOX = f"uvx --directory project {workflows.FROM_NOX} --with 'nox-stages @ git+https://git.example/nox-stages@v1' nox"


def test_every_key_at_once_gives_a_valid_pipeline(here, capfd):
    settings = """
        ci.provider = "gitlab"
        ci.directory = "project"
        ci.schedules.weekly = "0 3 * * 6"
        ci.gate-runner = "small"
        ci.setup = [{ run = "log-in" }]
        ci.gate-after = [{ name = "Upload", run = "upload: it" }]
        stages.unit.ci = { shards = 2, cache = ["data"], system-packages = ["g++"], paths = ["src", "lib/a/**.c"] }
        [tool.nox-stages.stages.e2e]
        container = { image = "registry.example/a:1", options = ["--ipc=host"] }
        ci.in-container = true
        ci.runners = [["gpu", "big one"]]
        ci.checkout = { submodules = "recursive", depth = 5 }
        ci.before = [{ run = "nox -s doctor" }]
    """
    top = Project(here.root.parent).write({".gitmodules": '[submodule "a"]\n\tpath = project/lib\n'})
    generate(call(here.make(TESTS, TOP + settings)))
    gitlab.lint(top.root)
    assert not (top.root / ".github").exists()
    said = capfd.readouterr().err
    assert "- local: .gitlab/stages.yml" in said and 'description "weekly"' in said and "`container.options`" in said
    _, unit, e2e, check, gate = gitlab.read(top.root).values()
    assert unit["script"] == [f"{NOX} -s ci-prepare -- unit", f"{NOX} -s unit -- --stage-shard 2/2"]
    assert unit["cache"][1]["paths"] == ["project/data"] and "tags" not in unit
    assert unit["artifacts"]["reports"] == {"junit": "project/stage-results/runs/*/junit.xml"}
    assert unit["rules"][2]["changes"][:7] == [
        *("project/src", "project/src/**/*", "project/lib/a/**/*.c", "project/lib/a/**/*.c/**/*"),
        *("project/lib", "project/pyproject.toml", "project/noxfile.py"),
    ]
    assert e2e["script"] == [f"{NOX} -s doctor", f"{NOX} -s e2e -- --stage-host --stage-label 'gpu+big one'"]
    assert (e2e["tags"], e2e["image"]["name"]) == (["gpu", "big one"], "registry.example/a:1")
    assert [job["variables"]["GIT_DEPTH"] for job in (unit, e2e, gate)] == ["1", "5", "0"]
    assert gate["variables"]["GIT_SUBMODULE_STRATEGY"] == "recursive"
    assert (gate["when"], gate["tags"], gate["script"][-1]) == ("always", ["small"], "upload: it")
    assert check["stage"] != ".post"
    for job in (unit, e2e, check, gate):
        assert job["before_script"][-3] == "log-in" and job["retry"]["when"] == ["runner_system_failure"]


def test_only_linux_gets_the_default_image(here):
    generate(call(here.make(TESTS, TOP + 'ci.provider = "gitlab"\nstages.e2e.ci.runners = ["saas-macos-medium-m1"]')))
    assert [job.get("image") for job in gitlab.read(here.root).values()][:2] == ["python:3.12", None]


def test_one_stage_may_be_on_another_service(here):
    settings = 'ci.gate-after = [{ uses = "a/b@v1" }]\nstages.e2e.ci = { provider = "gitlab", runners = ["gpu"] }'
    generate(call(here.make(TESTS, TOP + settings)))
    assert list(workflows.jobs_of(workflows.read(here.root))) == ["unit"]
    jobs = gitlab.read(here.root)
    assert list(jobs) == ["stages:e2e-on-gpu", "stages:ci-generate", "ci-gate"] and jobs["ci-gate"]["tags"] == ["gpu"]
    (here.root / gitlab.PIPELINE).unlink()
    with pytest.raises(StageError, match=r"\.gitlab/stages\.yml is missing"):
        generate(call(here, "--check"))


def test_the_rules_and_the_gate_agree_on_what_a_merge_request_touches(here):
    settings = 'ci.provider = "gitlab"\nstages.unit.ci.paths = ["src"]\nstages.e2e.ci.paths = ["**.md"]'
    generate(call(here.make(TESTS | gitlab.INCLUDE, TOP + settings)))
    base = here.commit()
    here.git("checkout", "--quiet", "-b", "topic")
    here.write({"docs/a/b.md": ""}).commit()
    for target, expected in {"main": {"e2e"}, "stacked": {"unit", "e2e"}}.items():
        variables = {
            "CI_PIPELINE_SOURCE": "merge_request_event",
            "CI_MERGE_REQUEST_TARGET_BRANCH_NAME": target,
            "CI_MERGE_REQUEST_DIFF_BASE_SHA": base,
        }
        assert {job.id for job in select(call(here).project, variables).expected} == expected
        names = {name.removeprefix("stages:") for name in gitlab.jobs_for(here, **variables)}
        assert names == expected | {"ci-gate", "ci-generate"}


def test_a_section_has_gitlabs_markers():
    pattern = r"\x1b\[0Ksection_start:\d+:(\w+)\[collapsed=true]\r\x1b\[0Ka b\n\x1b\[0Ksection_end:\d+:\1\r\x1b\[0K"
    assert re.fullmatch(pattern, "\n".join(GitLabLog().group_markers("a\nb")))


def test_needs_own_jobs_allowed_failures_and_keys_of_gitlabs_own(here):
    settings = """
        ci.provider = "gitlab"
        ci.jobs.image = { script = ["build-image"] }
        stages.unit.ci = { shards = 2, on = ["push"] }
        stages.e2e.ci = { needs = ["unit", "image"], allow-failure = true, job = { resource_group = "gpus" } }
    """
    generate(call(here.make(TESTS | gitlab.INCLUDE, TOP + settings)))
    gitlab.lint(here.root)
    e2e = gitlab.read(here.root)["stages:e2e"]
    assert [need["job"] for need in e2e["needs"]] == ["stages:unit-1-2", "stages:unit-2-2", "stages:image"]
    assert (e2e["allow_failure"], e2e["resource_group"]) == (True, "gpus")
    here.commit()
    always = {"ci-gate", "stages:ci-generate"}
    assert gitlab.jobs_for(here, CI_PIPELINE_SOURCE="web") == always | {"stages:e2e", "stages:image"}
    chosen = gitlab.jobs_for(here, CI_PIPELINE_SOURCE="web", NOX_STAGES_ONLY="unit")
    assert chosen == always | {"stages:unit-1-2", "stages:unit-2-2"}


def test_changed_lines_count_from_the_merge_requests_own_base(here):
    project = call(here.make(TESTS, TOP + 'ci.provider = "gitlab"\nreport.diff-fail-under = 90')).project
    request = {"CI_PIPELINE_SOURCE": "merge_request_event", "CI_MERGE_REQUEST_TARGET_BRANCH_NAME": "main"}
    request["CI_MERGE_REQUEST_DIFF_BASE_SHA"] = "abc"
    assert diff_base(project, select(project, request).event) == "abc"
    assert diff_base(project, select(project, request | {"CI_MERGE_REQUEST_TARGET_BRANCH_SHA": "def"}).event) == "def"
