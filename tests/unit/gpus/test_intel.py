import pytest

from gpu_playback import answers_of, pci_address
from nox_stages.util.errors import StageError

FLAT = {"ZE_FLAT_DEVICE_HIERARCHY": "FLAT"}
COMPOSITE = {"ZE_FLAT_DEVICE_HIERARCHY": "COMPOSITE"}


@pytest.mark.parametrize(
    ("mask", "hierarchy", "visible"),
    [
        ("", {}, ["0/0", "0/1", "1/0", "1/1"]),
        ("", COMPOSITE, ["0", "1"]),
        ("1", FLAT, ["0/1"]),
        ("1", COMPOSITE, ["1"]),
        ("9,2", FLAT, ["1/0"]),
        ("0.1", FLAT, []),
        ("0.1,1.0,1.1", {}, ["0/1", "1"]),
    ],
)
def test_mask_counts_tiles_or_cards(host, mask, hierarchy, visible):
    host.has("xpu-smi", gpus=2, tiles=2)
    assert host.visible(ZE_AFFINITY_MASK=mask, **hierarchy) == visible


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"ZE_AFFINITY_MASK": "1"}, "may count tiles or cards"),
        ({"ZE_AFFINITY_MASK": "first"}, "not a list of GPUs"),
        ({"ONEAPI_DEVICE_SELECTOR": "level_zero:1"}, "has device numbers"),
    ],
)
def test_unclear_masks_are_refused(host, variables, message):
    host.has("xpu-smi", gpus=2, tiles=2)
    with pytest.raises(StageError, match=message):
        host.survey(**variables)


def test_cards_of_one_tile_need_no_hierarchy(host):
    host.has("xpu-smi", gpus=3)
    assert host.visible(ZE_AFFINITY_MASK="2", ONEAPI_DEVICE_SELECTOR="level_zero:gpu") == ["2"]


def test_integrated_gpu_counts_last_unless_pci_order_is_set(host):
    answers = answers_of("xpu-smi", gpus=2)
    answers["discovery -j"] = answers["discovery -j"].replace(pci_address(0), "0000:00:02.0")
    host.answers("xpu-smi", answers)
    assert host.visible(ZE_AFFINITY_MASK="0", ZE_ENABLE_PCI_ID_DEVICE_ORDER="1") == ["0"]
    assert host.grant(1, {"ZE_AFFINITY_MASK": "0"}).host_variables == FLAT | {
        "ZE_AFFINITY_MASK": "1",
        "ZE_ENABLE_PCI_ID_DEVICE_ORDER": "1",
    }


@pytest.mark.parametrize(
    ("count", "variables", "on_host", "in_container"),
    [
        (2, {}, "2,3", "0,1"),
        (1, FLAT | {"ZE_AFFINITY_MASK": "5"}, "5", "1"),
        (2, COMPOSITE, "1,2", "0,1"),
        (1, {"ZE_AFFINITY_MASK": "2.1"}, "2.1", "0.1"),
    ],
)
def test_granted_masks(host, count, variables, on_host, in_container):
    host.has("xpu-smi", gpus=3, tiles=2, links=[(0, 1, 2)], busy=[0])
    grant = host.grant(count, variables, require_links=True)
    assert grant.host_variables["ZE_AFFINITY_MASK"] == on_host
    assert grant.source.container_variables(grant.devices)["ZE_AFFINITY_MASK"] == in_container


def test_a_leased_tile_blocks_its_card(host):
    host.has("xpu-smi", gpus=2, tiles=2)
    with host.lease(1):
        assert host.chosen(1, COMPOSITE) == ["1"]


def test_container_gets_the_cards_node_under_both_names(host, render_nodes):
    host.has("xpu-smi", gpus=2, tiles=2, busy=[0])
    assert host.grant(2).container_options("docker") == [
        "--device=/dev/dri/renderD202",
        f"--mount=type=bind,source=/dev/dri/renderD202,target=/dev/dri/by-path/pci-{pci_address(1)}-render",
    ]


def test_unknown_node_is_never_guessed(host, render_nodes):
    host.has("xpu-smi", gpus=5)
    grant = host.grant(1, {"ZE_AFFINITY_MASK": "4"})
    with pytest.raises(StageError, match="does not name one render node"):
        grant.container_options("podman")


def test_version_2_gives_memory_and_the_nearest_cards(host):
    host.has("xpu-smi", version=2, gpus=4, links=[(0, 2), (1, 3)], busy=[0])
    assert [one.percent_used for one in host.survey().devices] == [75, 0.01, 0.01, 0.01]
    assert host.chosen(2) == ["1", "3"]


def test_version_2_shows_links_only_within_a_card(host):
    host.has("xpu-smi", version=2, gpus=2, tiles=2, busy=[0])
    assert host.chosen(2, require_links=True) == ["1/0", "1/1"]
    with pytest.raises(StageError, match="xpu-smi 2 does not show Xe Link"):
        host.grant(4, require_links=True)


def test_version_2_without_a_driver(host):
    host.answers("xpu-smi", {"*": "Sysman driver initialization failed.\n"}, 255)
    assert host.survey() is None


def test_a_card_in_survivability_mode_is_not_counted(host):
    answers = answers_of("xpu-smi", version=2, gpus=2)
    broken = '"device_id": 1, "device_state": "survivability mode (a cold reset)",'
    host.answers("xpu-smi", answers | {"discovery -j": answers["discovery -j"].replace('"device_id": 1,', broken)})
    assert host.visible() == ["0"]


def test_a_failing_dump_of_version_1_is_quoted(host):
    answers = answers_of("xpu-smi", gpus=1)
    host.answers("xpu-smi", {words: output for words, output in answers.items() if not words.startswith("dump")})
    with pytest.raises(StageError, match="`xpu-smi dump -d 0 --metrics 5 -n 2` ended with status 64"):
        host.survey()
