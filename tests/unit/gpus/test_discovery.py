import pytest

from gpu_playback import answers_of
from nox_stages.gpus import MASK_VARIABLES, Unavailable, tool
from nox_stages.util.errors import StageError

BACKENDS = {"nvidia-smi": "nccl", "amd-smi": "nccl", "rocm-smi": "nccl", "xpu-smi": "xccl"}


def test_no_tool_means_no_gpu(host):
    assert host.survey() is None
    with pytest.raises(Unavailable, match="needs a GPU"):
        host.grant(1)


@pytest.mark.parametrize(
    ("program", "message", "status"),
    [
        ("nvidia-smi", "No devices were found", 6),
        ("nvidia-smi", "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.", 9),
        ("amd-smi", "ERROR: Driver not initialized (amdgpu not found in modules)", 255),
        ("rocm-smi", "ERROR:root:Driver not initialized (amdgpu not found in modules)", 0),
        ("xpu-smi", '{"error": "Level Zero Initialization Error"}', 1),
        ("xpu-smi", '{"device_list": null}', 0),
    ],
)
def test_tool_without_gpus(host, program, message, status):
    host.answers(program, {"*": message}, status)
    assert host.survey() is None


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("nvidia-smi", "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."),
        ("amd-smi", "ERROR: Driver not initialized (amdgpu not found in modules)"),
        ("rocm-smi", "ERROR:root:Driver not initialized (amdgpu not found in modules)"),
        ("xpu-smi", '{"error": "Level Zero Initialization Error"}'),
    ],
)
def test_a_driver_that_is_down_is_no_reason_to_skip_in_ci(host, program, message):
    host.answers(program, {"*": message}, 1)
    with pytest.raises(Unavailable):
        host.grant(1)
    host.environ["CI"] = "true"
    with pytest.raises(StageError, match="cannot reach the GPU driver") as caught:
        host.grant(1)
    assert not isinstance(caught.value, Unavailable)


def test_first_vendor_with_gpus_wins(host):
    host.answers("nvidia-smi", {"*": "No devices were found"}, 6)
    host.has("amd-smi", gpus=1)
    host.has("xpu-smi", gpus=2)
    assert host.survey().vendor == "AMD"


def test_broken_driver_is_not_a_machine_without_gpus(host):
    host.answers("nvidia-smi", {"*": "Failed to initialize NVML: Driver/library version mismatch"}, 18)
    host.has("xpu-smi", gpus=1)
    with pytest.raises(StageError, match=r"(?s)status 18.*version mismatch") as caught:
        host.grant(1)
    assert not isinstance(caught.value, Unavailable)


@pytest.mark.parametrize("program", BACKENDS)
def test_every_vendor_picks_the_idle_linked_pair(host, program):
    host.has(program, gpus=4, links=[(0, 2), (1, 3)], busy=[0], names={1: "One", 3: "Three"})
    grant = host.grant(2, require_links=True)
    assert (grant.count, grant.names, grant.backend) == (2, ("One", "Three"), BACKENDS[program])
    assert set(grant.host_variables) | set(grant.source.container_variables(grant.devices)) <= MASK_VARIABLES | {
        "CUDA_DEVICE_ORDER"
    }


@pytest.mark.parametrize("program", BACKENDS)
def test_every_vendor_warns_of_memory_that_is_not_a_number(host, program, capfd):
    host.has(program, gpus=2, unmeasured=[0])
    assert host.chosen(1) == ["1"]
    assert "no memory figure" not in capfd.readouterr().err
    assert host.chosen(2) == ["0", "1"]
    assert "no memory figure for GPU 0." in capfd.readouterr().err


@pytest.mark.parametrize("output", ["Something new", '{"new": [1]}', "[[]]", ""])
@pytest.mark.parametrize(
    ("program", "command"),
    [
        (program, command)
        for program in BACKENDS
        for command in answers_of(program, gpus=1)
        if "compute-apps" not in command
    ],
)
def test_unknown_output_is_quoted(host, program, command, output):
    host.answers(program, answers_of(program, gpus=3, mig={0: 1}) | {command: output})
    with pytest.raises(StageError, match="not in a known form") as caught:
        host.survey()
    assert str(caught.value).endswith(output or "(nothing)")


def test_tool_that_hangs(host, monkeypatch):
    monkeypatch.setattr(tool, "TIME_LIMIT", 0.1)
    host.has(gpus=1)
    (host.bin / "nvidia-smi").write_text("#!/bin/sh\nexec /bin/sleep 60\n")
    with pytest.raises(StageError, match="gave no answer"):
        host.survey()


def test_tool_that_cannot_start(host):
    host.has(gpus=1)
    (host.bin / "nvidia-smi").write_text("#!/no/such/interpreter\n")
    with pytest.raises(StageError, match=r"cannot be started .* off PATH"):
        host.survey()


def test_tool_sees_no_mask(host):
    host.has("xpu-smi", gpus=2)
    script = host.bin / "xpu-smi"
    script.write_text(script.read_text().replace("case", '[ -z "$ZE_AFFINITY_MASK" ] || exit 1\ncase', 1))
    assert host.visible(ZE_AFFINITY_MASK="1") == ["1"]


def test_description(host):
    host.has(gpus=4, links=[(0, 1)], busy=[1], unmeasured=[2])
    assert host.survey(CUDA_VISIBLE_DEVICES="0,1,2").describe() == [
        "3 NVIDIA GPUs within CUDA_VISIBLE_DEVICES=0,1,2, backend nccl",
        "GPU 0: NVIDIA Test 80GB, 4 of 80000 MiB in use (0%); NV12 to GPU 1",
        "GPU 1: NVIDIA Test 80GB, 60000 of 80000 MiB in use (75%); NV12 to GPU 0",
        "GPU 2: NVIDIA Test 80GB, memory use unknown; no NVLink",
    ]
