"""The settings that cannot be used with `per-test`."""

import pytest

from nox_stages.commands.configuration import load_project
from nox_stages.util.errors import StageError

BY_MARKER = 'per-test.devices = { marker = "gpus" }\n'


def load(folder, settings):
    (folder / "pyproject.toml").write_text(settings)
    return load_project(folder).settings


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        (BY_MARKER + "devices = 2\nworkers = 2", "unit.workers: cannot be used with `per-test.devices`"),
        ("per-test.parallel = 2\nworkers = 2", "unit.workers: cannot be used with `per-test.parallel`"),
        (BY_MARKER, "unit.per-test.devices: the stage has no GPUs to give to its tests"),
        ("per-test.world-size = {}", "needs a `marker`, an `attribute`"),
        ('per-test.world-size = { attribute = "n", argument = "n" }', "argument: is the keyword of a marker"),
        ("per-test.world-size.default = 0", "must be at least 1"),
        ('command = ["ls"]\nper-test.parallel = 2', "unit.per-test: is for pytest"),
        (BY_MARKER + 'devices = 2\nlauncher = "srun"\nlauncher-args = ["--gres=gpu:2"]', "choose nodes or GPUs"),
    ],
)
def test_what_cannot_work_is_refused_by_name(tmp_path, settings, said):
    with pytest.raises(StageError) as refusal:
        load(tmp_path, f"[tool.nox-stages.stages.unit]\n{settings}")
    assert said in str(refusal.value)


def test_a_stage_without_gpus_may_inherit_the_declaration(tmp_path):
    assert load(tmp_path, f"[tool.nox-stages]\n{BY_MARKER}stages.unit.workers = 2").stages["unit"].workers == 2
