"""Layer 5 for HSA, peers and IPC. The bodies are in hip_double/hsa_scenarios.py."""

import json

import pytest

from ... import hip_double
from ...hip_double.harness import python, scenarios

scenario = scenarios("hsa_scenarios.py")
each_version = pytest.mark.parametrize("version", hip_double.VERSIONS)


@each_version
def test_agents_have_their_addresses_nodes_and_pools(install, version):
    scenario(install(version), "describes_agents", gpus=["gfx942", "gfx1100", "gfx1201"], cpus=3)


def test_every_pair_has_its_link_and_copies_follow_it(install):
    scenario(install(), "links_every_pair", gpus=["gfx90a"] * 3 + ["gfx1100"] * 3)


def test_all_of_64_gpus_are_matched(install):
    places = [f"{slot // 32:04x}:{0x10 + slot % 32:02x}:00.0={slot}" for slot in range(64)]
    scenario(install(), "matches", *places, gpus=["gfx90a"] * 64, cpus=8)


@pytest.mark.parametrize(
    ("filters", "places"),
    [
        ({"ROCR_VISIBLE_DEVICES": "2,3", "HIP_VISIBLE_DEVICES": "1"}, "12:00.0= 13:00.0=0"),
        ({"ROCR_VISIBLE_DEVICES": "3,0"}, "13:00.0=0 10:00.0=1"),
        ({"CUDA_VISIBLE_DEVICES": "3,1"}, "10:00.0= 11:00.0=1 12:00.0= 13:00.0=0"),
    ],
)
def test_agents_are_matched_whatever_is_hidden(install, filters, places):
    scenario(install(), "matches", *(f"0000:{place}" for place in places.split()), gpus=["gfx90a"] * 4, env=filters)


@each_version
def test_the_partitions_of_a_card_are_told_apart(install, version):
    places = "10:00.0= 10:00.1=1 10:00.2= 11:00.0=2 11:00.1= 11:00.2=0"
    machine = {"gpus": ["gfx942/3"] * 2, "env": {"HIP_VISIBLE_DEVICES": "5,1,3"}}
    scenario(install(version), "matches", *(f"0000:{place}" for place in places.split()), **machine)


@pytest.mark.parametrize(
    "name",
    [
        "starts_late_and_once",
        "is_left_alone_in_a_forked_child",
        "takes_peer_access_that_another_library_enabled",
        "keeps_lent_memory_until_the_borrowers_stream_is_done",
    ],
)
def test_hsa(install, name):
    scenario(install("7.2"), name, gpus=["gfx90a"] * 2)


@each_version
def test_memory_of_other_libraries_is_located(install, version):
    machine = {"gpus": ["gfx90a"] * 3, "env": {"HIP_VISIBLE_DEVICES": "1,2"}}
    scenario(install(version), "locates_what_others_allocated", **machine)


@each_version
def test_a_handle_finds_its_partition_in_another_process(install, version):
    scenario(install(version), "shares_with_a_process_that_numbers_devices_differently", gpus=["gfx942/4"])


def test_the_command_prints_the_links(install):
    said = json.loads(python(install(), "-m", "hal_core", "topology", "--json", gpus=["gfx90a"] * 2).stdout)
    assert {"from": "rocm:0", "to": "rocm:1", "kind": "xGMI", "hops": 2, "peer_access": True} in said["links"]


def test_without_a_gpu_the_topology_is_empty_and_says_why(install):
    said = json.loads(python(install(), "-m", "hal_core", "topology", "--json", gpus=[]).stdout)
    assert "found no AMD GPU" in said["unavailable"]["rocm"]
    assert not [agent for agent in said["agents"] if agent["pci_address"] and "rocm" in str(agent["device"])]


def test_the_double_of_hsa_works_without_amds_headers(install):
    scenario(install("5.7", on_headers=False), "describes_agents", gpus=["gfx942", "gfx1100", "gfx1201"], cpus=3)
