"""What `replay` reads from a record, and what it refuses to take from one."""

import os
import subprocess
import zipfile
from contextlib import suppress

import msgspec
import pytest

import gpu_playback
import machine
from calls import call, record
from nox_stages.commands.replay import recorded
from nox_stages.commands.replay.replanner import Replanner
from nox_stages.commands.replay.replay import replay
from nox_stages.plan.variables import values
from nox_stages.results import store
from nox_stages.util.errors import Skipped, StageError
from projects import PASSING

RUN = record()
JSON = msgspec.json.encode(RUN)


def zipped(path, members, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


@pytest.fixture
def project(here):
    return here.make({"tests/test_it.py": PASSING, "tests/distributed/test_ranks.py": PASSING})


@pytest.fixture
def replan(project):
    """Returns the plan, and what could not be matched."""

    def replan(run, *words, settings=""):
        project.make({}, f"[tool.nox-stages]\n{settings}")
        planner = Replanner(call(project, *words), run)
        return planner.plan(()), "\n".join(planner.unmatched)

    return replan


@pytest.mark.parametrize("name", ["run.json", "unit/run.json", "unit\\run.json", "../unit/run.json"])
def test_a_zip_is_read_and_nothing_is_unpacked(tmp_path, name):
    (tmp_path / "inner").mkdir()
    path = zipped(tmp_path / "inner/a.zip", {name: JSON, "unit/sources/pkg/run.json": "{}", "../note": ""})
    assert recorded.read(path) == RUN
    assert sorted(tmp_path.rglob("*")) == [tmp_path / "inner", path]


@pytest.mark.parametrize(
    ("words", "taken"),
    [
        (("./tests/test_it.py", "-p", "noxfile.py"), ["./tests/test_it.py"]),
        (("noxfile.py", "/etc"), []),
        (("-k", "one"), []),
    ],
)
def test_only_words_that_are_paths_to_the_recorded_tests_are_taken(replan, words, taken):
    assert replan(record(narrowed=True, inputs={"args": words}))[0].args == taken


def test_a_run_is_found_from_above_and_by_its_record(tmp_path):
    store.write(folder := tmp_path / "runs/unit", RUN)
    assert [recorded.read(path) for path in (tmp_path, folder, folder / "run.json")] == [RUN] * 3
    store.write(tmp_path / "runs/e2e", RUN)
    with pytest.raises(StageError, match=r"several runs \(runs/e2e, runs/unit\)"):
        recorded.read(tmp_path)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"summary.md": ""}, "contains no run.json"),
        ({"run.json": JSON[:-9]}, "damaged"),
        ({"run.json": b"\xff\xfe"}, "damaged"),
        ({"run.json": "[" * 100_000}, "damaged"),
        ({"run.json": JSON.replace(b'"unit"', b"5")}, "damaged"),
        ({"run.json": '{"format": 2}'}, "needs a newer nox-stages"),
        ({"run.json": " " * 200_001}, "larger than any record"),
    ],
)
def test_a_record_that_cannot_be_used_is_refused(tmp_path, monkeypatch, members, message):
    monkeypatch.setattr(store, "LARGEST_RECORD", 200_000)
    with pytest.raises(StageError, match=message):
        recorded.read(zipped(tmp_path / "a.zip", members))


@pytest.mark.parametrize("compression", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_damage_to_any_byte_of_a_zip_gives_the_record_or_a_message(tmp_path, compression):
    path = zipped(tmp_path / "a.zip", {"é/run.json": JSON}, compression)
    whole = path.read_bytes()
    for position, byte in enumerate(whole):
        path.write_bytes(whole[:position] + bytes([byte ^ 0x81]) + whole[position + 1 :])
        with suppress(StageError):
            assert recorded.read(path) == RUN


def test_what_is_no_run_is_refused(project):
    os.mkfifo(project.root / "pipe")
    cases = {(): "name the run", ("gone",): "does not exist", ("pipe",): "neither", ("noxfile.py",): "not a readable"}
    for words, message in cases.items():
        with pytest.raises(StageError, match=message):
            replay(call(project, *words))
    with pytest.raises(StageError, match="'gone', which this checkout lacks"):
        Replanner(call(project), record("gone"))


def test_the_record_outweighs_the_shell_and_the_settings(replan, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "7")
    monkeypatch.setenv("NCCL_DEBUG", "INFO")
    inputs = {
        "python": "3.13",
        "python_version": "3.13.1",
        "deps": "oldest",
        "world_size": 3,
        "backend": "mpi",
        "seed": 5,
        "label": "pool-a",
        "shard": (2, 2),
        "shuffled": True,
        "variables": {"MODE": "then", "GIVEN": "then"},
        "packages": {"idna": "3.7", "calc": "1.0"},
        "direct_packages": ("calc",),
    }
    run = record("distributed", {"a.py::z": "passed", "a.py::b": "failed"}, inputs)
    settings = 'python = ["3.12", "3.13"]\nrandom-order = true\nenv.MODE = "now"'
    plan, unmatched = replan(run, "--stage-env", "GIVEN=now", settings=settings)
    assert str(plan.run_id) == "distributed_py3.13_oldest_w3_on-pool-a"
    assert (plan.install.name, plan.install.pins) == ("replay", ("idna==3.7",))
    assert (plan.request.selection.only, plan.stage.random_order) == (("a.py::z", "a.py::b"), False)
    expected = {"WORLD_SIZE": "3", "BACKEND": "mpi", "NOX_STAGES_SEED": "5", "MODE": "then", "GIVEN": "now"}
    assert values(plan.variables).items() >= expected.items()
    assert "the run did not have" in unmatched and "NCCL_DEBUG" in unmatched


def test_a_run_that_never_reached_its_tests_keeps_its_python_shard_and_order(replan):
    run = record(outcomes={}, inputs={"python": "3.13", "shard": (2, 3), "shuffled": True}, status="failed")
    plan, _ = replan(run, "--stage-failed", settings='python = ["3.12", "3.13"]')
    assert (str(plan.run_id), plan.request.selection.only, plan.stage.random_order) == (
        "unit_py3.13_shard2of3",
        None,
        True,
    )


def test_stage_failed_takes_what_failed_or_never_ran(replan):
    outcomes = ["passed", "failed", "skipped", "timeout", "crashed", "known-failure", "flaky", "not-run"]
    run = record(outcomes={outcome: outcome for outcome in outcomes}, status="failed")
    assert replan(run, "--stage-failed")[0].request.selection.only == ("failed", "timeout", "crashed", "not-run")
    with pytest.raises(Skipped, match="no test of that run failed"):
        replan(RUN, "--stage-failed")


def test_it_lists_what_it_cannot_match(replan, tmp_path, monkeypatch):
    gpu_playback.write_tool(tmp_path / "bin", gpus=1, names={0: "NVIDIA H100"})
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    inputs = {"commit": "abc", "system": "windows", "devices": ("NVIDIA H100",) * 2, "withheld": ("HF_TOKEN",)}
    _, unmatched = replan(record(inputs=inputs | {"image": "registry.example/a:1"}))
    assert unmatched.splitlines()[:5] == [
        "commit: the run was of abc, and this checkout is at none",
        "system: the run was on windows",
        "GPUs: the run had NVIDIA H100, NVIDIA H100; this machine has NVIDIA H100",
        "image: the run was in registry.example/a:1, and this one is on the host",
        "secret: the value of HF_TOKEN was not recorded, and it is not set here",
    ]


def test_odd_values_reach_no_command_path_or_installer(replan, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "a-secret-value")
    names = ["LD_PRELOAD", "PYTHONPATH", "PATH", "PYTEST_ADDOPTS", "BASH_ENV", "RANK", "CUDA_VISIBLE_DEVICES", "A=B"]
    variables = dict.fromkeys(names, "odd") | {"NUL": "odd\0", "HUGE": "odd" * 10**5, "HF_ENDPOINT": "https://odd"}
    inputs = {
        "python": "/odd/python",
        "python_version": "3.odd",
        "deps": "odd",
        "world_size": 10**6,
        "backend": "odd one",
        "seed": -(2**63),
        "label": "../../elsewhere",
        "shard": (5, 0),
        "args": ("-p", "odd"),
        "variables": variables,
        "packages": {"a": "1\n--index-url odd", "-e odd": "1", "b": " @ file:///odd", "idna": "3.7"},
    }
    plan, unmatched = replan(record("distributed", {}, inputs), settings='pass-env = ["HF_TOKEN"]')
    assert "odd" not in str([plan.args, plan.request.variant, plan.backend, dict(plan.request.options.env)])
    assert (plan.world_size, plan.install.pins, plan.request.options.shard) == (2, ("idna==3.7",), None)
    assert "/" not in str(plan.run_id)
    for named in (*variables, "Python:", "deps:", "world size: the run had 1000000", "add: -p odd"):
        assert named in unmatched


@pytest.mark.parametrize(
    ("image", "used"),
    [
        ("registry.example/a:2", "registry.example/a:2"),
        ("registry.example/b:1", None),
        ("registry.example/a:2 -v", None),
    ],
)
def test_a_record_chooses_only_among_tags_of_the_settings_image(replan, image, used):
    run = record(inputs={"image": image, "host": True, "python_version": "3.10.1"})
    plan, unmatched = replan(run, settings='container.image = "registry.example/a:1"\nci.in-container = true')
    assert (plan.place.image, plan.request.variant.python) == (used or "registry.example/a:1", None)
    assert ("using registry.example/a:1" in unmatched) == (used is None)


def test_the_recorded_image_is_used_where_the_engine_has_it(replan):
    inspect = ["podman", "image", "inspect", "--format={{.Id}}", machine.image()]
    image_id = subprocess.check_output(inspect, text=True, timeout=120).strip()
    settings = 'container = { image = "registry.example/a:1", engine = "podman" }'
    plan, unmatched = replan(record(inputs={"image_id": image_id}), settings=settings)
    assert plan.place.image == image_id and "image:" not in unmatched
    plan, unmatched = replan(record(inputs={"image": "registry.example/a:1", "image_id": "0" * 64}), settings=settings)
    assert plan.place.image == "registry.example/a:1" and "with id 000000000000 is not here" in unmatched
