import pytest

import machine
from projects import REPOSITORY


def test_trainer_needs_all_three_stages_for_its_coverage(fresh):
    project = fresh.copy_of(REPOSITORY / "examples/trainer")
    project.nox()
    assert [len(project.outcomes(stage)) for stage in ("unit", "e2e", "distributed")] == [4, 2, 3]
    assert project.report()["totals"]["percent_covered"] == 100
    missed_by_rank_0 = "return comm.bcast(None)"
    [line] = project.report("stages/e2e.json")["files"]["src/trainer/parallel.py"]["missing_lines"]
    assert project.read("src/trainer/parallel.py").splitlines()[line - 1].strip() == missed_by_rank_0


@pytest.mark.xdist_group("torch")
def test_ddp_in_both_styles(fresh):
    machine.torch()
    project = fresh.copy_of(REPOSITORY / "examples/ddp")
    project.nox(within=900)
    assert [len(project.outcomes(stage)) for stage in ("unit", "distributed", "spawned")] == [1, 2, 1]
    assert project.report()["totals"]["percent_covered"] == 100
