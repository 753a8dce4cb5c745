from itertools import permutations

from nox_stages.gpus.choice import best_group
from nox_stages.gpus.devices import Device
from nox_stages.gpus.nvidia import read_link


def choose(count, size, cells):
    devices = [Device(str(index), f"GPU {index}", "Test", 0, 100) for index in range(count)]
    links = {
        (str(one), str(other)): read_link(cells.get((one, other)) or cells.get((other, one), "SYS"))
        for one, other in permutations(range(count), 2)
    }
    group = best_group(devices, size, links)
    return group and ([int(device.id) for device in group.devices], group.linked)


def test_too_few():
    assert choose(1, 2, {}) is None


def test_wider_link_wins():
    assert choose(4, 2, {(0, 1): "NV2", (2, 3): "NV12"}) == ([2, 3], True)


def test_nearer_pcie_path_wins_but_is_not_a_link():
    assert choose(4, 2, {(0, 1): "NODE", (1, 3): "PIX"}) == ([1, 3], False)


def test_full_mesh_beats_a_chain_which_still_counts_as_linked():
    chain = {(0, 1): "NV4", (1, 2): "NV4"}
    assert choose(4, 3, chain) == ([0, 1, 2], True)
    assert choose(6, 3, chain | dict.fromkeys([(3, 4), (4, 5), (3, 5)], "NV1")) == ([3, 4, 5], True)


def test_two_pairs_are_not_a_linked_four():
    assert choose(4, 4, {(0, 1): "NV4", (2, 3): "NV4"}) == ([0, 1, 2, 3], False)


def test_single_device_spares_a_linked_pair():
    assert choose(3, 1, {(0, 1): "NV4"}) == ([2], True)


def test_large_machine():
    odd = list(range(1, 32, 2))
    assert choose(32, 16, dict.fromkeys(permutations(odd, 2), "NV1")) == (odd, True)
