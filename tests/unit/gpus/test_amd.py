import json
import os

import pytest

from gpu_playback import amd_uuid, answers_of
from nox_stages.gpus.amd_smi import read_topology
from nox_stages.gpus.nodes import node_options
from nox_stages.util.errors import StageError

BOTH_TOOLS = pytest.mark.parametrize("program", ["amd-smi", "rocm-smi"])


@BOTH_TOOLS
@pytest.mark.parametrize(
    ("masks", "visible"),
    [
        ({"ROCR_VISIBLE_DEVICES": "0"}, ["3"]),
        ({"ROCR_VISIBLE_DEVICES": ""}, []),
        ({"ROCR_VISIBLE_DEVICES": f"{amd_uuid(1).upper()[:9]},7,0"}, ["1"]),
        ({"ROCR_VISIBLE_DEVICES": "1", "HIP_VISIBLE_DEVICES": "1"}, []),
        ({"ROCR_VISIBLE_DEVICES": "2,3", "HIP_VISIBLE_DEVICES": "1"}, ["0"]),
        ({"CUDA_VISIBLE_DEVICES": "1"}, ["2"]),
        ({"GPU_DEVICE_ORDINAL": "1"}, ["2"]),
        ({"GPU_DEVICE_ORDINAL": "1", "ROCR_VISIBLE_DEVICES": "1"}, ["2"]),
        ({"HIP_VISIBLE_DEVICES": "0", "CUDA_VISIBLE_DEVICES": "1"}, ["3"]),
    ],
)
def test_masks_count_in_the_runtimes_order(host, program, masks, visible):
    host.has(program, gpus=4, runtime_order=[3, 2, 1, 0])
    assert host.visible(**masks) == visible


@BOTH_TOOLS
def test_grant_sets_the_first_mask_and_counts_from_zero_in_the_second(host, program):
    host.has(program, gpus=2, runtime_order=[1, 0])
    assert host.grant(1, {"HIP_VISIBLE_DEVICES": "1"}).host_variables == {
        "ROCR_VISIBLE_DEVICES": amd_uuid(0),
        "HIP_VISIBLE_DEVICES": "0",
        "CUDA_VISIBLE_DEVICES": None,
        "GPU_DEVICE_ORDINAL": None,
    }


@BOTH_TOOLS
def test_cards_without_uuids_go_by_number_and_are_renumbered_in_a_container(host, program):
    host.has(program, gpus=3, runtime_order=[2, 1, 0], uuids=False, busy=[2])
    grant = host.grant(2)
    assert grant.host_variables["ROCR_VISIBLE_DEVICES"] == "1,2"
    assert grant.source.container_variables(grant.devices)["ROCR_VISIBLE_DEVICES"] == "0,1"
    assert (
        grant.host_variables["HIP_VISIBLE_DEVICES"]
        == grant.source.container_variables(grant.devices)["HIP_VISIBLE_DEVICES"]
        == "0,1"
    )


@pytest.mark.parametrize("placeholder", ["f" * 16, "F" * 16, "f" * 8, "0" * 16])
@pytest.mark.parametrize("gpus", [1, 2])
def test_a_placeholder_is_no_uuid(host, placeholder, gpus):
    answers = answers_of("amd-smi", gpus=gpus)
    host.answers("amd-smi", answers | {"list -e": answers["list -e"].replace(amd_uuid(0), f"GPU-{placeholder}")})
    assert host.grant(1).host_variables["ROCR_VISIBLE_DEVICES"] == "0"


@pytest.mark.parametrize(("program", "node"), [("amd-smi", "renderD136"), ("rocm-smi", "renderD203")])
def test_container_gets_only_the_cards_own_node(host, render_nodes, program, node):
    host.has(program, gpus=2, runtime_order=[1, 0], busy=[1])
    options = [word for word in host.grant(1).container_options("docker") if "group-add" not in word]
    assert options == ["--device=/dev/kfd", f"--device=/dev/dri/{node}"]


def test_container_gets_the_groups_that_open_the_nodes(tmp_path, monkeypatch):
    node = tmp_path / "renderD128"
    node.touch()
    if os.geteuid() == 0:
        os.chown(node, 0, 109)
    assert node_options([str(node)], "docker")[1:] == [f"--group-add={node.stat().st_gid}"]
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    assert node_options([str(node)], "podman")[1:] == ["--group-add=keep-groups"]


def test_rocm_smi_does_not_guess_the_order(host):
    host.has("rocm-smi", gpus=2)
    assert host.visible(ROCR_VISIBLE_DEVICES=amd_uuid(1), HIP_VISIBLE_DEVICES="0") == ["1"]
    with pytest.raises(StageError, match="Use UUIDs"):
        host.survey(HIP_VISIBLE_DEVICES="0")
    host.has("rocm-smi", gpus=2, uuids=False)
    with pytest.raises(StageError, match="how the ROCm runtime identifies these GPUs"):
        host.survey()


def test_old_amd_smi_gives_way_to_rocm_smi_and_to_no_other_vendor(host):
    host.answers("amd-smi", {"*": "Parameter '-e' is invalid. Run '--help' for more info."}, 1)
    host.has("xpu-smi", gpus=1)
    with pytest.raises(StageError, match="put rocm-smi on PATH"):
        host.survey()
    host.has("rocm-smi", gpus=2)
    assert host.visible() == ["0", "1"]


def test_both_tools_lease_a_card_under_one_name(host):
    host.has("amd-smi", gpus=2)
    host.has("rocm-smi", gpus=2)
    with host.lease(1):
        (host.bin / "amd-smi").unlink()
        assert host.chosen(1) == ["1"]


def test_user_outside_the_render_group(host):
    host.answers("amd-smi", {"list -e": "WARNING: groups are missing\nGPU: 0\n    BDF: N/A\n"})
    with pytest.raises(StageError, match="`render` and `video` groups"):
        host.survey()


def test_warnings_before_the_json(host):
    answers = answers_of("amd-smi", gpus=2)
    host.answers("amd-smi", {words: f"[WARNING] low power\n{output}" for words, output in answers.items()})
    assert host.visible() == ["0", "1"]


def test_older_topology_layout_with_a_disabled_link():
    rows = [
        {"gpu": 0, "link_type": {"gpu_1": "XGMI"}, "link_accessibility": {"gpu_1": "ENABLED"}},
        {"gpu": 1, "link_type": {"gpu_0": "XGMI"}, "link_accessibility": {"gpu_0": "DISABLED"}},
    ]
    matrix = read_topology(json.dumps(rows), ["0", "1"])
    assert (matrix["0"]["1"].fabric, matrix["1"]["0"].fabric) == (True, False)
