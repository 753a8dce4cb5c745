"""A run folder stands alone."""

import shutil

from projects import PASSING, Project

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
