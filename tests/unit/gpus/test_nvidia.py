import pytest

from gpu_playback import NVIDIA_QUERY, answers_of, mig_uuid, nvidia_uuid
from nox_stages.gpus import Unavailable
from nox_stages.util.errors import StageError
from nox_stages.util.process import ProcessResult


@pytest.mark.parametrize(
    ("mask", "visible"),
    [
        ("", []),
        ("-1", []),
        ("NoDevFiles", []),
        ("2, 0", ["2", "0"]),
        ("1,9,2", ["1"]),
        ("1,,2", ["1"]),
        ("1,1,2", ["1"]),
        (f"{nvidia_uuid(3)},{nvidia_uuid(1)[:8]}", ["3", "1"]),
        (f"{nvidia_uuid(3)},GPU-0,{nvidia_uuid(1)}", ["3"]),
    ],
)
def test_inherited_mask(host, mask, visible):
    host.has(gpus=4)
    assert host.visible(CUDA_VISIBLE_DEVICES=mask) == visible


def test_indices_are_refused_where_the_order_is_unknown(host):
    host.has(gpus=2, names={1: "A faster one"})
    with pytest.raises(StageError, match="CUDA_DEVICE_ORDER=PCI_BUS_ID"):
        host.survey(CUDA_VISIBLE_DEVICES="0")
    assert host.visible(CUDA_VISIBLE_DEVICES="0", CUDA_DEVICE_ORDER="PCI_BUS_ID") == ["0"]
    assert host.visible(CUDA_VISIBLE_DEVICES=nvidia_uuid(1)) == ["1"]
    assert host.visible(CUDA_VISIBLE_DEVICES="0,1") == ["0", "1"]


def granted(entries):
    return {"CUDA_VISIBLE_DEVICES": entries, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


def test_grant_gives_indices_and_a_new_container_counts_from_zero(host):
    host.has(gpus=3, busy=[0])
    grant = host.grant(2)
    one, two = nvidia_uuid(1), nvidia_uuid(2)
    assert grant.host_variables == granted("1,2")
    assert grant.source.container_variables(grant.devices) == granted("0,1") | {"NVIDIA_VISIBLE_DEVICES": None}
    assert grant.container_options("docker") == ["--gpus", f'"device={one},{two}"']
    assert grant.container_options("podman") == [f"--device=nvidia.com/gpu={uuid}" for uuid in (one, two)]
    assert grant.container_options("apptainer") == ["--nv"]


def test_grant_keeps_the_order_of_the_inherited_mask(host):
    host.has(gpus=4, names={3: "A faster one"})
    shell = {"CUDA_VISIBLE_DEVICES": f"{nvidia_uuid(3)},{nvidia_uuid(1)}", "CUDA_DEVICE_ORDER": "FASTEST_FIRST"}
    grant = host.grant("all", shell)
    assert grant.host_variables == granted("3,1")
    assert grant.source.container_variables(grant.devices)["CUDA_VISIBLE_DEVICES"] == "1,0"


def test_indices_follow_the_pci_addresses_and_not_the_tools_numbers(host):
    answers = answers_of("nvidia-smi", gpus=2, busy=[1])
    host.answers("nvidia-smi", answers | {NVIDIA_QUERY: answers[NVIDIA_QUERY].replace(":1A:", ":F0:")})
    assert host.grant(1).host_variables == granted("1")


def test_uuids_where_a_card_is_missing_from_the_list(host):
    answers = answers_of("nvidia-smi", gpus=2)
    host.answers("nvidia-smi", answers | {NVIDIA_QUERY: answers[NVIDIA_QUERY].partition("\n")[2]})
    assert host.grant(1).host_variables == granted(nvidia_uuid(1))


def test_uuids_behind_a_card_that_is_split(host):
    host.has(gpus=3, mig={1: 2})
    assert host.grant(1).host_variables == granted("0")
    assert host.grant(2).host_variables == granted(f"{nvidia_uuid(0)},{nvidia_uuid(2)}")
    grant = host.grant(2)
    assert grant.source.container_variables(grant.devices)["CUDA_VISIBLE_DEVICES"] == "0,1"


def container_with(*gpus):
    """Answers for a container that has these of the host's four GPUs; with none, it has no nvidia-smi."""
    rows = answers_of("nvidia-smi", gpus=4)[NVIDIA_QUERY].splitlines()
    output = "".join(f"{inside},{rows[gpu].partition(',')[2]}\n" for inside, gpu in enumerate(gpus)).encode()
    return lambda argv: ProcessResult(argv, 0 if gpus else 127, "", output, b"", output)


@pytest.mark.parametrize(
    ("has", "only_these", "entries"),
    [
        ((0, 1, 2, 3), True, "2,3"),
        ((1, 2, 3), False, "1,2"),
        ((), True, "0,1"),
        ((), False, f"{nvidia_uuid(2)},{nvidia_uuid(3)}"),
    ],
)
def test_a_container_is_asked_how_it_counts(host, has, only_these, entries):
    host.has(gpus=4, busy=[0, 1])
    variables = host.grant(2).variables_inside(container_with(*has), only_these=only_these)
    assert variables["CUDA_VISIBLE_DEVICES"] == entries


def test_a_container_that_lacks_a_leased_gpu_fails_the_stage(host):
    host.has(gpus=4)
    with pytest.raises(StageError, match=f"leased GPU 0, which the container does not have.*={nvidia_uuid(3)}"):
        host.grant(1).variables_inside(container_with(3), only_these=False)


def test_mig_instances_are_leased_one_by_one(host):
    host.has(gpus=1, mig={0: 2})
    with host.lease(1) as first, host.lease(1) as second:
        assert first.host_variables == granted(mig_uuid(0, 0))
        assert second.host_variables == granted(mig_uuid(0, 1))
    with pytest.raises(Unavailable, match="MIG instance can serve only"):
        host.grant(2)


def test_mig_in_the_mask(host):
    host.has(gpus=2, mig={0: 3})
    assert host.visible(CUDA_VISIBLE_DEVICES=mig_uuid(0, 2)) == ["0 MIG 2"]
    assert host.visible(CUDA_VISIBLE_DEVICES="0") == ["0 MIG 0"]
    with pytest.raises(StageError, match="nvidia-smi -L"):
        host.survey(CUDA_VISIBLE_DEVICES=f"MIG-{nvidia_uuid(0)}/1/0")


def test_without_a_memory_figure_a_process_means_busy(host):
    host.has(gpus=1, unmeasured=[0], busy=[0])
    with pytest.raises(StageError, match="GPU 0: a process is running on it"):
        host.grant(1)


@pytest.mark.parametrize(("old", "new"), [("NV12", "WARP"), ("GPU1\tNV12", "NIC1\tNV12")])
def test_unknown_link_or_missing_row(host, old, new):
    answers = answers_of("nvidia-smi", gpus=2, links=[(0, 1)])
    host.answers("nvidia-smi", answers | {"topo -m": answers["topo -m"].replace(old, new)})
    with pytest.raises(StageError, match=r"`nvidia-smi topo -m` is not in a known form"):
        host.survey()


def test_links_among_more_than_ten_gpus(host):
    host.has(gpus=12, links=[(1, 11)])
    assert host.chosen(2) == ["1", "11"]
