"""Machines written out in the form that Linux gives under /sys and /proc."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiletune.runtime.topology import Core, Topology, fast_apple_cores, read_linux

CPU = "sys/devices/system/cpu"


def machine(siblings, files=(), allowed=None):
    """`siblings` lists each core's hardware threads."""
    contents = {
        f"{CPU}/cpu{cpu}/topology/thread_siblings_list": ",".join(map(str, core))
        for core in siblings
        for cpu in core
    }
    for name, text in (contents | dict(files)).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{text}\n")
    return read_linux(Path(), allowed or {cpu for core in siblings for cpu in core})


TWO_SOCKETS = [(core, core + 32) for core in range(32)]
NODES = {
    "sys/devices/system/node/node0/cpulist": "0-15,32-47",
    "sys/devices/system/node/node1/cpulist": "16-31,48-63",
    "sys/devices/system/node/node2/cpulist": "",
}


def test_workers_use_as_few_nodes_as_they_can_and_all_that_they_need():
    topology = machine(TWO_SOCKETS, NODES)
    assert topology.threads == 32
    assert topology.places(32) == [set(core) for core in TWO_SOCKETS]
    assert topology.places(16) == [set(core) for core in TWO_SOCKETS[:16]]
    assert topology.places(12) == [set(range(16))] * 12
    assert topology.places(20) == [set(range(32))] * 20


def test_a_cpuset_counts_physical_cores():
    assert machine(TWO_SOCKETS, NODES, allowed={0, 1, 32, 33}).threads == 2
    assert machine(TWO_SOCKETS, NODES, allowed={0, 33, 50}).places(3) == [{0}, {33}, {50}]


def test_intels_efficiency_cores_are_used_only_where_there_are_no_others():
    cores = [(2 * n, 2 * n + 1) for n in range(8)] + [(n,) for n in range(16, 24)]
    files = {"sys/devices/cpu_core/cpus": "0-15"}
    assert machine(cores, files).threads == 8
    assert machine(cores, files, allowed={16, 17, 18}).threads == 3


def test_arms_little_cores_are_left_out():
    capacities = enumerate([414] * 4 + [870] * 3 + [1024])
    files = {f"{CPU}/cpu{cpu}/cpu_capacity": capacity for cpu, capacity in capacities}
    assert machine([(n,) for n in range(8)], files).places(4) == [{4}, {5}, {6}, {7}]


@pytest.mark.parametrize(
    ("group", "limits", "threads"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 32),
        ("0::/", {"cpu.max": "250000 100000"}, 2),
        ("0::/", {"cpu.max": "20000 100000"}, 1),
        ("0::/pod/app", {"pod/cpu.max": "400000 100000", "pod/app/cpu.max": "max 100000"}, 4),
        (
            "5:cpuset:/docker/1f\n4:cpu,cpuacct:/docker/1f",
            {"cpu,cpuacct/cpu.cfs_quota_us": 150000, "cpu,cpuacct/cpu.cfs_period_us": 50000},
            3,
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 32),
    ],
)
def test_a_cgroups_quota_limits_the_threads(group, limits, threads):
    files = {f"sys/fs/cgroup/{name}": text for name, text in limits.items()}
    assert machine(TWO_SOCKETS, files | {"proc/self/cgroup": group}).threads == threads


def test_a_sandbox_without_sys_counts_its_cpus():
    assert read_linux(Path(), {0, 1, 2}).threads == 3


@given(st.lists(st.integers(0, 3), min_size=1, max_size=24), st.integers(1, 30))
def test_workers_always_have_room(nodes, threads):
    topology = Topology(tuple(Core((cpu,), node) for cpu, node in enumerate(nodes)))
    places = topology.places(threads)
    assert len(places) == threads
    assert len(frozenset().union(*places)) >= min(threads, len(nodes))


@pytest.mark.parametrize(
    ("levels", "fast"),
    [
        ({"Performance": 4, "Efficiency": 6}, 4),
        ({"Super": 4, "Efficiency": 6}, 4),
        ({"Super": 6, "Performance": 12}, 18),
        ({}, 3),
    ],
)
def test_a_macs_fast_cores_are_all_but_its_efficiency_cores(levels, fast):
    values = {"hw.nperflevels": str(len(levels) or ""), "hw.physicalcpu": "3"}
    for level, (name, cores) in enumerate(levels.items()):
        values[f"hw.perflevel{level}.name"] = name
        values[f"hw.perflevel{level}.physicalcpu"] = str(cores)
    assert fast_apple_cores(values.get) == fast
