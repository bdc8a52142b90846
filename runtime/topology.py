"""Which cores this process may use, as the operating system tells it."""

import math
import os
import subprocess
import sys
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

# A core with less than this share of the best core's capacity is an efficiency core.
_FAST_SHARE = 0.75


@dataclass(frozen=True)
class Core:
    """A physical core, with those of its hardware threads that the process may run on."""

    cpus: tuple[int, ...]
    node: int


@dataclass(frozen=True)
class Topology:
    """`cores` holds only the fast ones of a hybrid processor. `quota` is in cores."""

    cores: tuple[Core, ...]
    quota: float | None = None

    @property
    def threads(self) -> int:
        """How many can work at once. Past a quota the kernel stops them all, so it rounds down."""
        return max(1, min(len(self.cores), math.floor(self.quota or len(self.cores))))

    def places(self, threads: int) -> list[frozenset[int]]:
        """The CPUs on which each of so many workers may run.

        They fill as few NUMA nodes as they can. Workers that need every core of those nodes get
        one each. Fewer are left to move among them, since fixing them would put the workers of
        every process on the same first cores.
        """
        nodes: dict[int, list[Core]] = {}
        for core in self.cores:
            nodes.setdefault(core.node, []).append(core)
        if len(nodes) > 1 and threads <= min(map(len, nodes.values())) // 2:
            # The kernel keeps a few threads near their memory, and on a node that is idle.
            return [frozenset(core.cpus[0] for core in self.cores)] * threads
        chosen: list[Core] = []
        for cores in sorted(nodes.values(), key=len, reverse=True):
            if len(chosen) < threads:
                chosen += cores
        if len(chosen) == threads:
            return [frozenset(core.cpus) for core in chosen]
        return [frozenset(core.cpus[0] for core in chosen)] * threads


def current() -> Topology:
    if sys.platform == "linux":
        return read_linux(Path("/"), os.sched_getaffinity(0))
    return Topology(tuple(Core((cpu,), 0) for cpu in range(_cores_elsewhere())))


def read_linux(root: Path, allowed: Collection[int]) -> Topology:
    """From /sys and /proc under `root`. `allowed` is the affinity mask, which a cpuset narrows."""
    system = root / "sys/devices/system"
    node_of = {
        cpu: int(folder.name.removeprefix("node"))
        for folder in (system / "node").glob("node[0-9]*")
        for cpu in _cpu_list(_text(folder / "cpulist"))
    }
    siblings: dict[str, list[int]] = {}
    for cpu in _fast(root, sorted(allowed)):
        key = _text(system / f"cpu/cpu{cpu}/topology/thread_siblings_list") or str(cpu)
        siblings.setdefault(key, []).append(cpu)
    cores = (Core(tuple(cpus), node_of.get(cpus[0], 0)) for cpus in siblings.values())
    return Topology(tuple(cores), min(_quotas(root), default=None))


def _fast(root: Path, cpus: list[int]) -> list[int]:
    """Intel lists its performance cores, and Arm rates each core."""
    listed = _cpu_list(_text(root / "sys/devices/cpu_core/cpus"))
    cpus = [cpu for cpu in cpus if cpu in listed] or cpus
    capacity = {
        cpu: int(_text(root / f"sys/devices/system/cpu/cpu{cpu}/cpu_capacity") or 0) for cpu in cpus
    }
    least = _FAST_SHARE * max(capacity.values())
    return [cpu for cpu in cpus if capacity[cpu] >= least]


def _quotas(root: Path) -> Iterator[float]:
    """Those of the process's cgroup and of all above it, in either version of cgroups.

    A container may see its own group at the mount point while /proc names the host's path, so
    folders that do not exist are passed over.
    """
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        group = Path(path.lstrip("/"))
        for mount in {controllers, "cpu" if controllers else ""}:
            for part in (group, *group.parents):
                folder = root / "sys/fs/cgroup" / mount / part
                names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
                words = " ".join(_text(folder / name) for name in names).split()
                if len(words) == 2 and words[0] not in ("max", "-1"):
                    yield int(words[0]) / int(words[1])


@cache
def _cores_elsewhere() -> int:
    return (fast_apple_cores(sysctl) if sys.platform == "darwin" else 0) or os.cpu_count() or 1


def fast_apple_cores(read: Callable[[str], str]) -> int:
    """All but a Mac's efficiency cores. The M5 Pro and Max have two levels of fast ones."""
    levels = [f"hw.perflevel{level}" for level in range(int(read("hw.nperflevels") or 0))]
    fast = (level for level in levels if read(f"{level}.name") != "Efficiency")
    counts = [int(read(f"{level}.physicalcpu")) for level in fast]
    return sum(counts) or int(read("hw.physicalcpu") or 0)


def sysctl(name: str) -> str:
    """Empty where macOS has no such value."""
    return subprocess.run(["sysctl", "-n", name], capture_output=True, text=True).stdout.strip()


def _cpu_list(text: str) -> set[int]:
    """Reads `0-3,8`."""
    spans = (span.split("-") for span in text.split(",") if span)
    return {cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)}


def _text(path: Path) -> str:
    """Empty where the kernel or a sandbox does not offer the file."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""
