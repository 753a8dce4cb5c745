"""A generated GitLab pipeline, run by gitlab-ci-local."""

import json
import re

import pytest

import gitlab
from projects import REPOSITORY, Project

pytestmark = pytest.mark.slow

FILES = gitlab.INCLUDE | {
    ".gitignore": ".gitlab-ci-local\n_made.py\n",
    "tests/test_unit.py": """
        import os, calc, pytest

        def test_one():
            assert calc.one() == 1 and "BROKEN_RUNNER" not in os.environ

        def test_generated_code():
            from calc import _made

        @pytest.mark.skip
        def test_skipped():
            calc.five()
    """,
    "tests/distributed/test_ranks.py": """
        import os, calc

        def test_ranks():
            assert [calc.two, calc.three][int(os.environ["RANK"])]()
    """,
}
# The gate's checkout lacks the file that the jobs generate.
SETTINGS = f"""
    [tool.nox-stages]
    ci.provider = "gitlab"
    ci.requirement = "{REPOSITORY}"
    pass-env = ["BROKEN_RUNNER"]
    ci.before = [{{ run = "echo 'MADE = 1' > src/calc/_made.py" }}]
    stages.distributed = {{ launcher = "local", world-size = [1, 2], ci.share-job = ["world-size"] }}
"""


def outcomes(project):
    runs = [json.loads((folder / "run.json").read_text()) for folder in project.folders("*")]
    return sorted((run["session"], test["id"], test["outcome"]) for run in runs for test in run["tests"])


def test_the_pipeline_gives_what_one_local_nox_gives(make):
    local = make(FILES | {"src/calc/_made.py": "MADE = 1\n"}, SETTINGS)
    local.nox("-s", "ci-generate")
    local.commit()
    local.nox()

    output = gitlab.run(local, ok=False, BROKEN_RUNNER="1")
    results = dict(map(reversed, re.findall(r"(?m)^ (PASS|FAIL) +(\S+)", output)))
    passing = dict.fromkeys(["stages:distributed-w1-2", "stages:ci-generate"], "PASS")
    assert results == passing | {"stages:unit": "FAIL", "ci-gate": "FAIL"}, output
    assert "the gate fails for 1 reason" in output and re.search(r"nox_stages_\w+ took", output)  # a folded section

    output = gitlab.run(local, "stages:unit", "ci-gate")  # as "Retry" does
    gate, jobs = Project(local.root / ".gitlab-ci-local/artifacts/ci-gate"), gitlab.read(local.root)
    assert outcomes(gate) == outcomes(local) and len(outcomes(local)) == 5
    assert gate.covered() == {"one", "two", "three"}
    for name in ("coverage.json", "stages/unit.json", "stages/distributed.json"):
        files = {path.removeprefix("stage-results/sources/"): file for path, file in gate.report(name)["files"].items()}
        assert files == local.report(name)["files"] and "src/calc/_made.py" in files
    assert re.search(rf"PASS +ci-gate +{local.report()['totals']['percent_covered']:.1f}0*% .*coverage", output), output
    assert "<coverage " in gate.read(jobs["ci-gate"]["artifacts"]["reports"]["coverage_report"]["path"])
    assert len(list(gate.root.glob(jobs["stages:unit"]["artifacts"]["reports"]["junit"]))) == 3


def test_a_merge_request_selects_against_the_default_branchs_record(make):
    tests = "import calc\n\ndef test_one():\n    calc.one()\n\ndef test_two():\n    calc.two()\n"
    settings = f'[tool.nox-stages]\nci = {{ provider = "gitlab", requirement = "{REPOSITORY}", affected = true }}\n'
    project = make(gitlab.INCLUDE | {".gitignore": ".gitlab-ci-local\n", "tests/test_it.py": tests}, settings)
    project.write({"README.md": ""})
    project.nox("-s", "ci-generate")
    gitlab.lint(project.root)
    project.commit()
    assert "running every test" in gitlab.run(project, "stages:unit")

    project.git("switch", "--quiet", "--create", "topic")
    project.write({"README.md": "No test reads this."}).commit()
    output = gitlab.run(project, "stages:unit", "ci-gate", CI_PIPELINE_SOURCE="merge_request_event")
    assert "2 passed (2 reused)" in output and "The gate passes" in output
