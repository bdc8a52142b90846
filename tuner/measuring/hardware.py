"""Measures this processor's caches and vector pipes, which a virtual machine may misreport."""

from collections.abc import Callable
from math import log2

import numpy as np

from ...compiler.backend import Backend, flags_for
from ...compiler.iree import hardware_probes as probes
from ...compiler.iree.compiler import ONLY_KERNELS, compile_file
from ...compiler.iree.mlir import save
from ...compiler.kernels.costs import LATENCY
from ...models.cpu.hardware import CpuHardware
from ...runtime import load
from ...system.machine_lock import machine_lock
from ...system.module_cache import temporary_cache
from .rates import least_seconds

# The second cache is three times as slow as the first, and the next is at least twice as slow.
_PAST_L1, _PAST_L2 = 1.5, 2
_MOST_CACHE_ERROR = 2
"""Sizes are measured in powers of two, and a neighbour on the core can take half a cache."""
_MOST_PIPES = 8

Seconds = Callable[[str], float]
"""Of a probe's function, by its name."""


def measured_hardware(backend: Backend, described: CpuHardware) -> CpuHardware:
    """The description, with those figures replaced that the measurements contradict."""
    processor = backend.processor
    assert processor
    with temporary_cache() as modules, machine_lock():
        source, module = (modules.folder / name for name in ("probe.mlirbc", "probe.vmfb"))
        save(probes.probe(processor), source)
        compile_file(source, module, flags_for(backend, *ONLY_KERNELS))

        def seconds(name: str) -> float:
            function, ones = load(module, 1, function=name), np.ones(processor.lanes, np.float32)
            return least_seconds(lambda: function(ones))

        return corrected(described, seconds, probes.most_chains(processor))


def corrected(described: CpuHardware, seconds: Seconds, chains: int) -> CpuHardware:
    l1_bytes = _largest_within(_PAST_L1, probes.CACHE_SIZES[0], seconds)
    l2_bytes = l1_bytes and _largest_within(_PAST_L2, 4 * l1_bytes, seconds)
    changes = {
        name: size
        for name, size in {"l1_bytes": l1_bytes, "l2_bytes": l2_bytes}.items()
        if size and abs(log2(size / getattr(described, name))) > log2(_MOST_CACHE_ERROR)
    }
    in_flight = chains * seconds(probes.multiply_name(1)) / seconds(probes.multiply_name(chains))
    pipes = min(2 ** max(round(log2(in_flight / LATENCY)), 0), _MOST_PIPES)
    return described.model_copy(update=changes | {"vector_pipes": pipes})


def _largest_within(factor: float, first: int, seconds: Seconds) -> int | None:
    """The last size before loads take so much longer than at the first. None if they never do."""
    sizes = [x for x in probes.CACHE_SIZES if x >= first]
    usual = seconds(probes.chase_name(first)) if sizes else 0
    slow = (x for x in sizes[1:] if seconds(probes.chase_name(x)) > factor * usual)
    return next((x // 2 for x in slow), None)
