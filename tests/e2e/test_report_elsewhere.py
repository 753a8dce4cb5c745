"""A run folder stands alone."""

import shutil

import pytest

from projects import PASSING, Project

pytestmark = pytest.mark.slow

USES_GENERATED = PASSING + "def test_generated():\n    import calc.generated, calc.version\n"
GENERATED = {"src/calc/generated.py": "def built():\n    return 1\n", "src/calc/version.py": "NUMBER = 1\n"}


def test_run_folder_reports_in_a_fresh_clone(make, tmp_path):
    files = {"tests/test_it.py": USES_GENERATED, ".gitignore": "generated.py\nversion.py\n", **GENERATED}
    project = make(files, '[tool.coverage.report]\nomit = ["src/calc/version.py"]')
    project.commit()
    project.nox("-s", "unit", "--", "--stage-shard", "1/2")
    project.nox("-s", "unit", "coverage-report", COVERAGE_FILE=str(tmp_path / "all.db"))
    [folder] = project.folders("unit")  # the whole run took the shard's place
    assert (tmp_path / "all.db").read_bytes() == (project.root / "stage-results/report/coverage.db").read_bytes()

    clone = Project(tmp_path / "a clone")
    clone.git("clone", "--quiet", "--config=core.autocrlf=true", str(project.root), ".")
    shutil.copytree(folder, clone.root / "stage-results/runs" / folder.name)
    clone.nox("-s", "coverage-combine", "coverage-report", "--", "--stage-diff", "main")
    assert clone.report()["totals"] == project.report()["totals"]
    assert clone.covered() == {"one"}
    assert "| src/calc | 16 | 50.0% | 50.0% |" in clone.read("stage-results/report/summary.md")
    assert "stage-results" not in clone.git("status", "--short")


def test_a_ci_run_of_this_commit_carries_what_it_measured(make, tmp_path):
    """Its job has no .git, a file that was rewritten, one that the commit lacks, and lacks one that the commit has."""
    files = {"tests/test_it.py": PASSING, "src/calc/version.py": "NUMBER = 1\n", "src/calc/vendored.py": "X = 1\n"}
    job = make(files, '[tool.coverage.report]\ninclude = ["src/*"]')
    commit = job.commit()
    gate = Project(tmp_path / "gate")
    gate.git("clone", "--quiet", str(job.root), ".")
    shutil.rmtree(job.root / ".git")
    (job.root / "src/calc/vendored.py").unlink()
    job.write({"src/calc/version.py": "NUMBER = 2\nLOCAL = 'cpu'\n", "src/calc/built.py": "Y = 1\n"})
    job.nox("-s", "unit", GITHUB_SHA=commit)
    shutil.copytree(job.root / "stage-results/runs", gate.root / "stage-results/runs")
    job.nox("-s", "coverage-report")
    assert "stale" not in gate.nox("-s", "coverage-report")
    assert gate.report()["totals"] == job.report()["totals"]
    assert gate.report()["files"]["stage-results/sources/src/calc/version.py"]["missing_lines"] == [1, 2]

    gate.write({"src/calc/version.py": "NUMBER = 3\n"})
    assert "src/calc/version.py changed after this run" in gate.nox("-s", "coverage-report", ok=False)
    gate.commit()
    assert "src/calc/version.py changed after this run" in gate.nox("-s", "coverage-report", ok=False)
    gate.git("reset", "--quiet", "--hard", commit)
    gate.write({"src/calc/new.py": "Z = 1\n"})
    assert "src/calc/new.py was added after this run" in gate.nox("-s", "coverage-report", ok=False)
