"""The stand-ins in examples/pipelines. GPU tools are played back, and the test image or the host is the vendor's."""

import json
import os
import re
import shlex
import shutil
import subprocess
from collections import Counter

import pytest

import gitlab
import gpu_playback
import machine
import workflows
from calls import call
from nox_stages.ci.selection import select
from projects import REPOSITORY, Project

pytestmark = pytest.mark.slow

EXAMPLES = REPOSITORY / "examples/pipelines"
JOBS = {"primus": 2, "thunder": 16, "xpu-ops": 5, "transformer-engine": 3, "tensorrt-llm": 4}
JOBS |= {"heat": 33 + 2, "torchmetrics": 11 + 12, "mpi4py": 7 * 7}  # in the generated workflow
JOBS |= {"accelerate": 1 + 20 + 2 + 1 + 2, "tensordict": 4 * 4 + 2}
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


def with_gpus(project, program, **description):
    tools = project.root.parent / "gpu-tools"
    gpu_playback.write_tool(tools, program, **description)
    project.env["PATH"] = f"{tools}{os.pathsep}{project.env['PATH']}"


def outcomes_by_run(project):
    runs = [json.loads(path.read_text()) for path in project.root.glob("stage-results/runs/*/run.json")]
    return {
        re.sub(r"_py[^_]+", "", run["id"]): {test["id"].rpartition("::")[2]: test["outcome"] for test in run["tests"]}
        for run in runs
    }


def test_every_example_is_tested_here():
    assert {path.name for path in EXAMPLES.iterdir() if path.is_dir()} == {*JOBS, "torchtitan"}


@pytest.mark.parametrize("name", JOBS)
def test_settings_are_short_and_give_a_valid_workflow(fresh, name):
    fresh.copy_of(EXAMPLES / name).nox("-s", "ci-generate")
    assert len(fresh.read("pyproject.toml").splitlines()) <= 70
    assert len(workflows.jobs_of(workflows.read(fresh.root))) == JOBS[name]
    assert len(fresh.read(workflows.WORKFLOW).splitlines()) <= 330
    workflows.lint(fresh.root)


@pytest.fixture
def long_lived_container(fresh):
    name, image = f"pretrain-ci-{os.urandom(4).hex()}", machine.image()
    options = [f"--name={name}", f"--volume={fresh.root}:/workspace", "--network=host"]
    if certificates := os.environ.get("SSL_CERT_FILE"):  # for a machine that reaches its packages through a mirror
        options += [f"--volume={certificates}:/ca.pem:ro", "--env=SSL_CERT_FILE=/ca.pem"]
    start = ["podman", "run", "--detach", *options, image, "sleep", "900"]
    subprocess.run(start, check=True, capture_output=True, timeout=120)
    yield name
    subprocess.run(["podman", "rm", "--force", "--time=0", name], check=True, capture_output=True, timeout=120)


def test_primus_keeps_both_columns_across_a_container(fresh, long_lived_container):
    fresh.copy_of(EXAMPLES / "primus")
    ours = f'container = {{ name = "{long_lived_container}", engine = "podman" }}'
    fresh.write({"pyproject.toml": fresh.read("pyproject.toml").replace('container.name = "pretrain-ci"', ours)})
    with_gpus(fresh, "amd-smi", gpus=8, links=[range(8)])
    fresh.nox()
    assert fresh.outcomes("e2e") == {"test_eight_ranks_find_the_mean": "passed"}
    assert fresh.report("stages/unit.json")["meta"]["branch_coverage"]
    assert not fresh.report()["meta"]["branch_coverage"]
    assert fresh.report("stages/unit.json")["files"]["src/pretrain/trainer/__main__.py"]["executed_lines"] == []
    assert fresh.report()["totals"]["percent_covered"] == 100


def test_thunder_runs_everything_on_one_python_and_two_files_on_the_other(fresh):
    fresh.copy_of(EXAMPLES / "thunder")
    folders = [os.path.dirname(machine.python(version)) for version in ("3.12", "3.10")]
    fresh.env["PATH"] = os.pathsep.join([fresh.env["PATH"], *folders])
    sessions = ["unit(deps='latest')", "older-python(deps='latest')", "distributed", "coverage-report"]
    output = fresh.nox("-s", *sessions, "--", "--stage-label", "ubuntu-latest", "--maxprocesses=2", GITHUB_RUN_ID="77")
    assert "random order with seed 77" in output and "slowest 20 durations" in output
    assert [len(fresh.outcomes(stage)) for stage in ("unit", "older-python", "distributed")] == [4, 3, 1]
    assert fresh.run("older-python")["inputs"]["python_version"].startswith("3.10.")
    assert (fresh.root / "stage-results/report/coverage.xml").exists()
    assert "the gate fails for 13 reasons" in fresh.nox("-s", "ci-gate", ok=False)


def test_xpu_ops_runs_on_both_kinds_of_runner_and_adds_the_weekly_suite(fresh, tmp_path):
    fresh.copy_of(EXAMPLES / "xpu-ops")
    framework = Project(tmp_path / "framework").copy_of(EXAMPLES / "xpu-ops/framework")
    source = f'source = {{ git = "{framework.root}", rev = "{framework.commit()}" }}'
    fresh.write({"pyproject.toml": re.sub(r"(?m)^source = .*", source, fresh.read("pyproject.toml"))})
    fresh.env["HF_TOKEN"] = "not-for-upstream"
    with_gpus(fresh, "xpu-smi", gpus=8)
    assert "require-links" in fresh.nox("-s", "distributed", "--", "--stage-label", "linked-cards", ok=False)
    fresh.nox("-s", "unit", "distributed-pcie", "--", "--stage-label", "pcie-cards")
    with_gpus(fresh, "xpu-smi", gpus=8, links=[(4, 5, 6, 7)])
    fresh.nox("-s", "unit", "distributed", "upstream", "--", "--stage-label", "linked-cards")
    runs = outcomes_by_run(fresh)
    assert runs["unit_on-linked-cards"]["test_large_values"] == "known-failure"
    assert runs["unit_on-linked-cards"]["test_relu_keeps_nan"] == "passed"
    assert runs["unit_on-pcie-cards"]["test_relu_keeps_nan"] == "skipped"
    assert fresh.run("distributed")["inputs"]["world_size"] == 4
    (tmp_path / "event.json").write_text('{"schedule": "0 17 * * 5"}')
    output = fresh.nox("-s", "ci-gate", GITHUB_EVENT_NAME="schedule", GITHUB_EVENT_PATH=str(tmp_path / "event.json"))
    assert "switched off" not in output and "do not count" not in output


def test_transformer_engine_needs_its_gpus_and_runs_a_file_twice(fresh):
    fresh.copy_of(EXAMPLES / "transformer-engine")
    as_in_ci = ["--", "--stage-host", "--stage-label", "self-hosted+nvidia-gpu"]
    with_gpus(fresh, "nvidia-smi", gpus=0)
    assert "unit: not ready" in fresh.nox("-s", "doctor", *as_in_ci, ok=False)
    with_gpus(fresh, "nvidia-smi", gpus=2)
    fresh.nox("-s", "doctor", "unit", "truncating", "distributed", "ci-gate", *as_in_ci)
    assert fresh.outcomes("unit") == fresh.outcomes("truncating") == {"test_the_error_is_under_one_step": "passed"}
    assert fresh.report("stages/unit.json")["totals"]["percent_covered"] < 100
    assert fresh.report()["totals"]["percent_covered"] == 100


def test_tensorrt_llm_waives_by_gpu_and_measures_the_flaky_test(fresh):
    fresh.copy_of(EXAMPLES / "tensorrt-llm")
    for label in ("a100", "h100"):
        with_gpus(fresh, "nvidia-smi", gpus=1, names={0: f"NVIDIA {label.upper()} 80GB"})
        fresh.nox("-s", "unit", "--", "--stage-label", label)
    runs = outcomes_by_run(fresh)
    assert [runs[f"unit_on-{label}"]["test_long_input"] for label in ("a100", "h100")] == ["skipped", "passed"]
    assert runs["unit_on-h100"]["test_mean_of_nothing"] == "known-failure"
    words = ["-s", "flaky", "--", "tests/test_reduction.py::test_two_runs_agree", "--stage-repeat", "2"]
    assert re.search(r"\b2 of 2\b", fresh.nox(*words, "--stage-env", "TOLERANCE=-1", ok=False))


def jobs_for(project, event, **variables):
    return select(call(project).project, {"NOX_STAGES_EVENT": event, **variables}).expected


def counts(project, event, **variables):
    return Counter(job.name for job in jobs_for(project, event, **variables))


def edit_settings(project, pattern, replacement=""):
    text, count = re.subn(pattern, replacement, project.read("pyproject.toml"), flags=re.MULTILINE)
    assert count
    project.write({"pyproject.toml": text})


def test_heat_has_exactly_its_jobs_and_installs_once_for_four_sizes(fresh):
    fresh.copy_of(EXAMPLES / "heat").nox("-s", "ci-generate")
    gitlab.lint(fresh.root)
    assert list(gitlab.read(fresh.root)) == ["stages:gpu-on-cuda", "stages:ci-generate", "ci-gate"]
    assert counts(fresh, "push") == {"distributed": 33, "gpu": 1, "conformance": 1}
    assert counts(fresh, "pull-request") == {"distributed": 3, "gpu": 1}
    assert counts(fresh, "pull-request", NOX_STAGES_LABELS="benchmark PR")["benchmarks"] == 1
    base = fresh.commit()
    fresh.write({"README.md": ""}).commit()
    assert counts(fresh, "push", NOX_STAGES_BASE=base) == {}

    machine.program("mpirun")
    fresh.env["PATH"] += os.pathsep + os.path.dirname(machine.python("3.11"))
    edit_settings(fresh, r"^install\..*")  # no torch
    output = fresh.nox(*jobs_for(fresh, "pull-request")[0].nox_args, **AS_ROOT)
    assert output.count("stages > building") == 1
    passed = {"test_each_rank_gets_an_equal_share": "passed"}
    assert outcomes_by_run(fresh) == {f"distributed_w{size}_torch-2.4": passed for size in (1, 2, 3, 4)}


def test_torchmetrics_has_exactly_its_jobs_and_runs_three_suites_in_each(fresh):
    fresh.copy_of(EXAMPLES / "torchmetrics")
    jobs = jobs_for(fresh, "pull-request")
    assert Counter(job.label for job in jobs) == {"ubuntu-22.04": 11 + 5, "macos-14": 3, "windows-2022": 4}
    assert {len(job.sessions) for job in jobs} == {3}
    assert jobs_for(fresh, "pull-request", NOX_STAGES_DRAFT="true") == []

    fresh.env["PATH"] += os.pathsep + os.path.dirname(machine.python("3.10"))
    edit_settings(fresh, r"^install = .*")  # no torch
    fresh.nox(*jobs[0].nox_args, NOX_STAGES_EVENT="pull-request")
    assert {name.split("_")[2]: tests for name, tests in outcomes_by_run(fresh).items()} == {
        "suite-doctests": {"scores.hits": "passed"},
        "suite-plain": {"test_nothing_has_no_hits": "passed", "test_reference_data": "skipped"},
        "suite-ddp": {"test_processes_add_up": "passed"},
    }
    report = fresh.nox("-s", "coverage-report")
    assert "building .nox/stages/envs/report_py3.10" in report and "test dependencies" not in report


def test_mpi4py_has_exactly_its_jobs_and_runs_twelve_commands(fresh):
    fresh.copy_of(EXAMPLES / "mpi4py")
    jobs = {
        (job.label, dict(row.variant.matrix)["mpi"], row.variant.python): job
        for job in jobs_for(fresh, "push")
        for row in job.rows
    }
    pairs = Counter(f"{runner} {mpi}" for runner, mpi, _ in jobs)
    assert pairs == dict.fromkeys(
        [
            *("ubuntu-24.04 mpich", "ubuntu-24.04 openmpi", "ubuntu-24.04 intelmpi"),
            *("macos-15 mpich", "macos-15 openmpi", "windows-2025 intelmpi", "windows-2025 msmpi"),
        ],
        7,
    )
    machine.program("mpirun")
    fresh.env["PATH"] += os.pathsep + os.path.dirname(machine.python("3.11"))
    output = fresh.nox(*jobs["ubuntu-24.04", "openmpi", "3.11"].nox_args, **AS_ROOT)
    assert list(fresh.outcomes("unit").values()) == ["passed"] * 12
    assert "hello from 0 of 1" in output and "hello from 4 of 5" in fresh.stored_text()


def test_torchtitan_runs_from_the_list_of_jobs_in_a_workflow_of_its_own(fresh):
    fresh.copy_of(EXAMPLES / "torchtitan")
    assert len(fresh.read("pyproject.toml").splitlines()) <= 60
    workflows.lint(fresh.root, ".github/workflows/gpu.yml")
    for event in ("pull-request", "push", "tag:ciflow/8gpu/12", "six-hourly"):
        assert counts(fresh, event) == {"features": 2, "models": 2}
    assert counts(fresh, "tag:v1") == {}

    edit_settings(fresh, r"^install\.index = .*")
    edit_settings(fresh, r"^world-size = 8", "world-size = 2")
    base = fresh.write({".gitignore": "outputs\n"}).commit()
    fresh.write({"src/titan/notes.txt": ""}).commit()
    fresh.env |= {"NOX_STAGES_EVENT": "push", "NOX_STAGES_BASE": base}
    output = fresh.nox("-s", "ci-jobs")
    jobs = json.loads(output[output.index("[\n") : output.rindex("]") + 1])
    assert [(job["stage"], job["runner"], job["image"]) for job in jobs] == [
        ("features", "nvidia-8gpu", "registry.example/titan-cuda:1"),
        ("features", "amd-8gpu", "registry.example/titan-rocm:1"),
    ]
    for job, tool in zip(jobs, ("nvidia-smi", "amd-smi"), strict=True):
        shutil.rmtree(fresh.root.parent / "gpu-tools", ignore_errors=True)
        with_gpus(fresh, tool, gpus=8)
        fresh.nox(*shlex.split(job["command"])[1:])
        (fresh.root / "stage-results/artifacts").mkdir(exist_ok=True)
        (fresh.root / "stage-results/runs").rename(fresh.root / f"stage-results/artifacts/{job['artifact']}-attempt-1")
    assert "models is switched off" in fresh.nox("-s", "ci-gate", NOX_STAGES_NEEDS="success success")
    assert [len(list(folder.glob("artifacts/outputs/*.txt"))) for folder in fresh.folders("features")] == [2, 2]


def test_accelerate_runs_one_slice_on_a_laptop_and_each_schedule_apart(fresh):
    fresh.copy_of(EXAMPLES / "accelerate")
    assert counts(fresh, "pull-request") == {"unit": 20}
    assert counts(fresh, "push") == counts(fresh, "nightly") == {"gpu": 2, "downstream": 2}
    assert counts(fresh, "gaudi") == counts(fresh, "manual", NOX_STAGES_ONLY="gaudi") == {"gaudi": 1}
    edit_settings(fresh, r'\["torch[^]]*"\] ', "[] ")
    fresh.nox(RUN_SLOW="1")
    assert fresh.outcomes("unit") == {"test_each_item_goes_to_one_process": "passed", "test_a_large_batch": "passed"}


def test_tensordict_is_called_by_its_nightly_workflow_and_builds_its_extension(fresh):
    fresh.copy_of(EXAMPLES / "tensordict").commit()
    fresh.nox("-s", "ci-generate")
    workflows.lint(fresh.root, ".github/workflows/nightly.yml")
    jobs = jobs_for(fresh, "manual", NOX_STAGES_ONLY="unit")
    assert Counter((job.rows[0].variant.deps, job.ci.allow_failure) for job in jobs) == {
        ("default", False): 8,
        ("nightly", True): 8,
    }
    edit_settings(fresh, r'^(install\.packages|before|needs\.programs|workers) = .*|, "h5py", "redis"')
    edit_settings(fresh, r', install\.index = "[^"]*"')
    fresh.nox()
    assert fresh.outcomes("unit")["test_a_nested_key"] == "passed"
