"""Tests side by side, on a machine whose GPU tools are played back."""

import json
import os
import subprocess
from itertools import combinations
from textwrap import dedent
from xml.etree import ElementTree

import pytest

import machine
from gpu_playback import amd_uuid, nvidia_uuid, write_tool

pytestmark = pytest.mark.slow

PACKED = '[tool.nox-stages.stages.unit]\ndevices = "all"\nper-test.devices = { marker = "gpus", default = 1 }\n'
HEAD = """
import json, os, sys, tempfile, time, calc, pytest
gpus = pytest.mark.gpus
MASK = (os.environ.get("CUDA_VISIBLE_DEVICES") or os.environ["ROCR_VISIBLE_DEVICES"]).split(",")

def meet(name, count):
    '''Returns only once that many tests are running.'''
    with open(f"seen-{name}", "w") as file:
        json.dump(dict(os.environ, mask=MASK, pid=os.getpid(), temp=tempfile.gettempdir()), file)
    while len([file for file in os.listdir() if file.startswith("seen-")]) < count:
        time.sleep(0.02)
"""


@pytest.fixture
def on_gpus(make, tmp_path):
    def on_gpus(tests, settings="", program="nvidia-smi", more=None, deps=()):
        write_tool(tmp_path, program, gpus=4, links=[(0, 2), (1, 3)])
        files = {"tests/test_it.py": HEAD + dedent(tests), "pytest.ini": "[pytest]\nmarkers = gpus", **(more or {})}
        project = make(files, PACKED + "test-timeout = 60\n" + settings, deps)
        project.env = {name: value for name, value in project.env.items() if not name.endswith("_VISIBLE_DEVICES")}
        project.env["PATH"] = f"{tmp_path}:{project.env['PATH']}"
        return project

    return on_gpus


def seen(project):
    return {path.name[5:]: json.loads(path.read_text()) for path in project.root.glob("seen-*")}


@pytest.mark.parametrize("preload", ["", 'preload = ["iniconfig"]'], ids=["cold", "preload"])
def test_tests_run_at_once_and_share_nothing_but_one_record(on_gpus, preload):
    tests = """
        @gpus(2)
        def test_pair():
            meet("pair", 3)
            calc.one()
        def test_left():
            meet("left", 3)
            calc.two()
        def test_right():
            meet("right", 3)
            assert not calc.three(), "the loss is nan"
    """
    project = on_gpus(tests, preload)
    output = project.nox("-s", "unit", "coverage-report", "--", "--junitxml=own.xml", ok=False)
    found = seen(project)
    assert found["pair"]["mask"] in (["0", "2"], ["1", "3"])
    for first, second in combinations(found.values(), 2):
        assert set(first["mask"]).isdisjoint(second["mask"])
        assert all(first[name] != second[name] for name in ("MASTER_PORT", "temp"))
    assert not any("RANK" in variables for variables in found.values())
    assert project.outcomes("unit") == {"test_pair": "passed", "test_left": "passed", "test_right": "failed"}
    assert project.covered() == {"one", "two", "three"}
    assert len(list(ElementTree.parse(project.root / "own.xml").iter("testcase"))) == 3
    assert "E       AssertionError: the loss is nan" in output
    assert "starting cold" not in output
    assert "4 GPUs, busy for" in project.read("stage-results/report/summary.md")


def test_amd_gpus_are_selected_once_and_counted_from_zero(on_gpus):
    project = on_gpus(
        '@gpus(2)\ndef test_a():\n    meet("a", 2)\n@gpus(2)\ndef test_b():\n    meet("b", 1 + calc.one())',
        "",
        "amd-smi",
    )
    project.nox("-s", "unit")
    masks = sorted((found["mask"], found["HIP_VISIBLE_DEVICES"]) for found in seen(project).values())
    assert masks == [([amd_uuid(first), amd_uuid(first + 2)], "0,1") for first in (0, 1)]


def test_a_smaller_mask_hides_no_test_and_the_log_names_those_that_needed_more(on_gpus):
    whole_file = HEAD + 'if len(MASK) < 2:\n    pytest.skip("few", allow_module_level=True)\ndef test_in_file(): pass'
    tests = """
        def test_small():
            assert len(MASK) == calc.one()
        @pytest.mark.skipif(len(MASK) < 2, reason="needs 2 GPUs")
        def test_marked():
            assert 0
        @pytest.mark.parametrize("gpu", range(len(MASK))[-1:])
        def test_last(gpu):
            pass
    """
    project = on_gpus(tests, more={"tests/test_whole.py": whole_file})
    output = project.nox("-s", "unit", ok=False)
    outcomes = {"test_small": "passed", "test_marked": "failed", "test_last[3]": "passed", "test_in_file": "passed"}
    assert project.outcomes("unit") == outcomes
    assert "test_marked skipped with 1 GPU, and ran with all" in output
    assert "test_small skipped" not in output


def test_xdist_in_addopts_is_off_and_a_parameter_that_counts_the_gpus_gets_all(on_gpus):
    tests = """
        @pytest.mark.parametrize("count", [len(MASK)])
        def test_counts(count):
            assert calc.one() and count == len(MASK) == 4
        def test_plain():
            assert "PYTEST_XDIST_WORKER" not in os.environ
    """
    project = on_gpus(tests, more={"pytest.ini": "[pytest]\nmarkers = gpus\naddopts = -n2"}, deps=["pytest-xdist"])
    project.nox("-s", "unit")
    assert project.outcomes("unit") == {"test_counts[4]": "passed", "test_plain": "passed"}


def test_a_skip_that_has_not_had_its_turn_on_all_gpus_is_not_reused(on_gpus):
    hidden = "def test_hidden():\n    if len(MASK) < 2:\n        pytest.skip('one GPU')\n    assert 0\n"
    late = "import calc\ndef test_late():\n    assert calc.one() == 2\n"
    project = on_gpus(hidden, "isolate = 'file'\nper-test.parallel = 1", more={"tests/test_late.py": late})
    project.nox("-s", "unit", "--", "--stage-affected", "-x", ok=False)
    assert project.outcomes("unit")["test_hidden"] == "skipped"
    project.write({"tests/test_late.py": late.replace("2", "1")}).nox("-s", "unit", "--", "--stage-affected", ok=False)
    assert project.outcomes("unit") == {"test_hidden": "failed", "test_late": "passed"}


def test_a_crash_or_a_leftover_in_one_lane_leaves_the_others_alone(on_gpus):
    tests = """
        import subprocess
        def test_crashes():
            subprocess.Popen(["sleep", "600"], start_new_session=True)
            meet("crashes", 2)
            os.abort()
        def test_has_a_daemon():
            pid = subprocess.check_output("setsid sleep 600 >/dev/null 2>&1 & echo $!", shell=True)
            meet("daemon", 3)
            os.kill(int(pid), 9)
            assert calc.one()
        def test_takes_the_crashed_ones_place():
            meet("later", 0)
    """
    project = on_gpus(tests, "per-test.parallel = 2")
    project.nox("-s", "unit", ok=False)
    assert list(project.outcomes("unit").values()) == ["crashed", "passed", "passed"]
    assert not project.survivors()


def test_explain_counts_the_needs_and_a_bad_one_fails_before_any_test(on_gpus):
    project = on_gpus('def test_a():\n    meet("a", 1)\n@gpus(2)\ndef test_b(): pass\n@gpus(9)\ndef test_c(): pass\n')
    output = project.nox("-s", "explain", "--", "unit")
    assert (
        "needs        1 test with 1 GPU\n               1 test with 2 GPUs\n               1 test with 4 GPUs" in output
    )
    project.write({"tests/test_bad.py": 'import pytest\n@pytest.mark.gpus("many")\ndef test_bad(): pass'})
    assert "test_bad.py::test_bad gives `per-test.devices` the value 'many'" in project.nox("-s", "unit", ok=False)
    assert not seen(project)


def test_pdb_runs_one_test_at_a_time(on_gpus):
    project = on_gpus("def test_a():\n    value = 6 * 7\n    assert 0\ndef test_b():\n    assert calc.one()")
    output = project.nox("-s", "unit", "--", "--pdb", ok=False, stdin="p value, len(MASK)\nc\n")
    assert "(42, 1)" in output
    assert "side by side" not in output


# No GPU is at hand, so this stands in for torch: after `broken`, every call fails as after an illegal memory access.
TORCH = """
    class cuda:
        broken = False
        def is_initialized():
            return True
        def synchronize():
            if cuda.broken:
                raise RuntimeError("CUDA error: an illegal memory access was encountered")
"""


@pytest.mark.parametrize("kind", ["", "workers = 1", 'launcher = "local"', "per-test.parallel = 2"])
def test_a_dead_context_costs_one_test(make, kind):
    tests = """
        import calc, pytest, torch
        def test_breaks():
            torch.cuda.broken = True
            torch.cuda.synchronize()
        @pytest.mark.parametrize("number", range(4))
        def test_later(number):
            torch.cuda.synchronize()
            assert calc.one()
    """
    settings = f"[tool.nox-stages.stages.unit]\nretries = 1\n{kind}"
    project = make({"tests/test_it.py": tests, "tests/torch.py": TORCH}, settings, ["pytest-xdist"])
    output = project.nox("-s", "unit", ok=False)
    assert list(project.outcomes("unit").values()) == ["failed", *["passed"] * 4]
    assert "an illegal memory access" in output
    assert not project.run("unit").get("problems")


def test_tests_are_packed_inside_a_container(on_gpus):
    """The container is started here, with no GPU, since an engine would refuse the played-back ones."""
    tests = '@gpus(2)\ndef test_a():\n    meet("a", 2)\n@gpus(2)\ndef test_b():\n    meet("b", 1 + calc.one())'
    name = f"per-test-{os.getpid()}"
    project = on_gpus(tests, f'container = {{ name = "{name}", engine = "podman" }}')
    options = ["--detach", "--rm", *machine.online(), f"--name={name}", f"--volume={project.root}:{project.root}"]
    subprocess.run(["podman", "run", *options, machine.image(), "sleep", "600"], check=True, timeout=120)
    try:
        project.nox("-s", "unit")
    finally:
        subprocess.run(["podman", "rm", "--force", "--time=0", name], check=True, timeout=120)
    masks = sorted(found["mask"] for found in seen(project).values())
    assert masks == [[nvidia_uuid(first), nvidia_uuid(first + 2)] for first in (0, 1)]
