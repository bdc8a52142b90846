"""Everything that depends on this machine's operating system."""

import sys
import time
from functools import cache
from pathlib import Path

import psutil

from ..runtime import processor, topology

# The clock of a suspended or migrated machine can disagree with the start time of a process.
_LONGEST_START_S = 10


def architecture() -> str:
    return processor.architecture()


@cache
def apple_chip() -> str | None:
    """`apple-m1`, `apple-m3-pro` and so on, on a Mac with Apple silicon."""
    if sys.platform != "darwin" or architecture() != "aarch64":
        return None
    return (
        topology.sysctl("machdep.cpu.brand_string")
        .lower()
        .replace("(virtual)", "")
        .strip()
        .replace(" ", "-")
    )


def cores() -> int:
    """The fast physical cores that this process may use, within its cgroup's quota."""
    if apple_chip():
        return topology.fast_apple_cores(topology.sysctl)
    return topology.current().threads


def data_caches() -> dict[str, int]:
    """`l1_bytes` and `l2_bytes` of one core, as far as the system tells."""
    if apple_chip():
        names = {"l1_bytes": "l1dcachesize", "l2_bytes": "l2cachesize"}
        sizes = {level: topology.sysctl(f"hw.perflevel0.{name}") for level, name in names.items()}
        return {level: int(size) for level, size in sizes.items() if size}
    caches: dict[str, int] = {}
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"):
        level, kind = ((folder.parent / name).read_text().strip() for name in ("level", "type"))
        if level in ("1", "2") and kind != "Instruction":
            caches[f"l{level}_bytes"] = int(folder.read_text().strip().removesuffix("K")) * 1024
    return caches


def process_age() -> float:
    """Seconds since this process began, which a budget counts too."""
    return min(max(time.time() - psutil.Process().create_time(), 0), _LONGEST_START_S)
