"""Each vendor's container options, given to real engines. Copies of /dev/zero stand in for the GPUs' nodes."""

import json
import os
import stat
import subprocess

import pytest

import machine
from gpu_playback import nvidia_uuid, pci_address, write_tool
from nox_stages.gpus import GpuRequest, amd, lease, nodes

pytestmark = pytest.mark.slow

GROUP = 4109
LOOK = """
import glob, json, os, stat, sys
paths = glob.glob(sys.argv[1] + "/*") + glob.glob("/dev/dri/by-path/*")
print(json.dumps([sorted(path for path in paths if stat.S_ISCHR(os.stat(path).st_mode)), os.getgroups()]))
"""


class Engine:
    def __init__(self, name):
        self.name, self.env = name, dict(os.environ)
        if name == "docker":
            if "STAGES_TEST_DOCKER" not in os.environ:
                pytest.skip("needs Docker's daemon; see ci/services.sh")
            self.env["DOCKER_HOST"] = f"unix://{os.environ['STAGES_TEST_DOCKER']}/socket"

    def __call__(self, *words, check=True):
        done = subprocess.run(
            [self.name, *words], env=self.env, capture_output=True, text=True, timeout=200, check=False
        )
        assert (done.returncode == 0) == check, done.stderr
        return done.stdout if check else done.stderr


@pytest.fixture
def dev(tmp_path, monkeypatch):
    """The nodes of three GPUs."""
    machine.image()
    machine.root()
    folder = tmp_path / "dev"
    folder.mkdir()
    for name in ("kfd", "renderD128", "renderD129", "renderD130"):
        os.mknod(folder / name, stat.S_IFCHR | 0o660, os.stat("/dev/zero").st_rdev)
        os.chown(folder / name, 0, GROUP)
    for index in range(3):
        (tmp_path / "pci" / pci_address(index) / f"drm/renderD{128 + index}").mkdir(parents=True)
    monkeypatch.setattr(nodes, "PCI_DEVICES", tmp_path / "pci")
    monkeypatch.setattr(nodes, "RENDER_NODES", str(folder))
    monkeypatch.setattr(amd, "COMPUTE_NODE", str(folder / "kfd"))
    return folder


def options(dev, program, engine):
    """Those for GPUs 1 and 2."""
    write_tool(dev.parent, program, gpus=3, busy=[0])
    environ = {"PATH": str(dev.parent), "NOX_STAGES_LEASES": str(dev.parent / "leases")}
    with lease(GpuRequest(2, 10, False, 0, "a stage"), environ) as grant:
        return grant.container_options(engine.name)


@pytest.mark.parametrize("name", ["podman", "docker"])
@pytest.mark.parametrize("program", ["rocm-smi", "xpu-smi"])
def test_a_container_has_the_leased_nodes_and_their_group(dev, program, name):
    engine = Engine(name)
    words = ["--rm", "--network=none", *options(dev, program, engine), machine.IMAGE, "python3", "-c", LOOK, str(dev)]
    paths, groups = json.loads(engine("run", *words))
    by_path = [f"/dev/dri/by-path/pci-{pci_address(index)}-render" for index in (1, 2)]
    others = by_path if program == "xpu-smi" else [f"{dev}/kfd"]
    assert paths == sorted([*others, f"{dev}/renderD129", f"{dev}/renderD130"])
    assert GROUP in groups


def test_docker_understands_which_nvidia_gpus_are_wanted(dev):
    docker = Engine("docker")
    container = docker("create", *options(dev, "nvidia-smi", docker), machine.IMAGE, "true").strip()
    try:
        [request] = json.loads(docker("inspect", container))[0]["HostConfig"]["DeviceRequests"]
    finally:
        docker("rm", container)
    assert (request["DeviceIDs"], request["Capabilities"]) == ([nvidia_uuid(1), nvidia_uuid(2)], [["gpu"]])


def test_podman_takes_nvidia_gpus_for_cdi_devices(dev):
    podman = Engine("podman")
    error = podman(
        "run", "--rm", "--network=none", *options(dev, "nvidia-smi", podman), machine.IMAGE, "true", check=False
    )
    assert f"unresolvable CDI devices nvidia.com/gpu={nvidia_uuid(1)}, nvidia.com/gpu={nvidia_uuid(2)}" in error
