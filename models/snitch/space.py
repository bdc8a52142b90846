"""Snitch's tiling space, and what its cost models know of it."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import permutations
from math import gcd, log2
from typing import Any, Literal

from ..regression import Regression
from ..signature import Signature
from ..space import Terms
from ..values import memoized
from . import candidates, costs, cycles
from .costs import Kernel
from .hardware import BANKS, CORES, LINE_WORDS, WORD_BYTES, SnitchHardware
from .scheme import SnitchScheme
from .tiling import MEASURED_ORDER, K, M, N, Tiling, Triple

_SHORTLISTED, _SEARCHED = 48, 400
# The published measurements reach this far, in M, N and K, and in the tile's depth.
_MEASURED_SHAPES, _MEASURED_DEPTHS = (120, 1200, 945), range(8, 217)


def shape_of(signature: Signature) -> Triple:
    return signature.sizes[M], signature.sizes[N], signature.sizes[K]


def is_f64_matmul(signature: Signature, transposed: bool) -> bool:
    """Whether it is a plain matmul in f64, with B as [N,K] if `transposed` and else as [K,N]."""
    maps = [("d0", "d2"), ("d1", "d2") if transposed else ("d2", "d1"), ("d0", "d1")]
    operands = [(operand.map, operand.type) for operand in signature.operands]
    plain = len(signature.loops) == 3 and signature.is_contraction
    return plain and operands == [(loops, "f64") for loops in maps]


def least_cluster_cycles(signature: Signature) -> Terms:
    """The cycles that the FPUs need at their peak, and the DMA engine at its peak."""
    moving = signature.memory_bytes / WORD_BYTES / LINE_WORDS
    return {"arithmetic": signature.iterations / CORES, "DMA": moving}


@dataclass(frozen=True)
class SnitchSpace:
    hardware: SnitchHardware

    needs_scheme = True
    cycles_a_second = 1e9

    @property
    def validated_mode(self) -> Literal["scyc", "svrcyc"]:
        return "scyc"

    @property
    def shipped_correction(self) -> Regression | None:
        return costs.fitted().correction

    def parse(self, data: Any) -> SnitchScheme:
        return SnitchScheme.model_validate(data)

    def refusal(self, signature: Signature) -> str | None:
        if is_f64_matmul(signature, transposed=False):
            return "Quidditch takes tiles for f64 matmul_transpose_b only; try snitch-gemm"
        if not is_f64_matmul(signature, transposed=True):
            return "Quidditch takes tiles for f64 matmul_transpose_b only"
        least = candidates.smallest(shape_of(signature)).l1_bytes
        if least >= self.hardware.l1_bytes:
            return (
                f"no tile fits: Quidditch keeps the whole output in L1, so the smallest needs "
                f"{least} bytes of {self.hardware.l1_bytes}"
            )
        return None

    def schemes(self, signature: Signature, simulated: bool = False) -> list[SnitchScheme]:
        orders = [MEASURED_ORDER] if simulated else [MEASURED_ORDER, *permutations((M, N, K))]
        distinct: dict[object, Tiling] = {}
        for order in dict.fromkeys(orders):
            for tiling in _ranked(shape_of(signature), self.hardware, order)[:_SEARCHED]:
                distinct.setdefault((tiling.tile, tiling.loops, tiling.dual_buffer), tiling)
        return _schemes(distinct.values())

    def shortlist(self, signature: Signature) -> list[SnitchScheme]:
        return _schemes(_ranked(shape_of(signature), self.hardware, MEASURED_ORDER)[:_SHORTLISTED])

    def violation(self, signature: Signature, scheme: SnitchScheme) -> str | None:
        tiling = scheme.tiling(shape_of(signature))
        if tiling.l1_bytes >= self.hardware.l1_bytes:
            return f"it needs {tiling.l1_bytes} bytes of L1, of {self.hardware.l1_bytes}"
        if tiling.tile[K] < candidates.LEAST_DEPTH:
            return "xDSL cannot lower a tile that is one step deep in K"
        return None

    def baseline(self, signature: Signature) -> SnitchScheme:
        """The fastest scheme with no padding and no pipeline, since it checks the others."""
        ranked = _ranked(shape_of(signature), self.hardware, MEASURED_ORDER)
        return SnitchScheme.of_tiling(min(ranked, key=lambda t: t.dual_buffer + t.pads(M, N, K)))

    def least_predicted_gain(self, signature: Signature) -> float:
        return 0

    def least_cycles(self, signature: Signature) -> Terms:
        return least_cluster_cycles(signature)

    def counts(self, signature: Signature, scheme: SnitchScheme) -> tuple[float, ...]:
        """Counts causes of stalls; then, as Myrtle does, stream set-ups and loads of sums."""
        tiling = scheme.tiling(shape_of(signature))
        kernel, tiles = _kernel(tiling), tiling.runs(len(tiling.loops))
        stalls = (
            tiling.pads(K),
            kernel.interleaved < 4,
            kernel.groups > kernel.rows,
            1 < kernel.rows < kernel.groups,
            kernel.steps % 16 == 0,
        )
        sums = tiles * kernel.groups * kernel.interleaved
        return (sum(stalls) + (not tiling.dual_buffer), tiles, sums)

    def cycles(self, signature: Signature, scheme: SnitchScheme) -> Terms:
        return cycles.cycles(scheme.tiling(shape_of(signature)), costs.fitted().costs)

    def features(self, signature: Signature, scheme: SnitchScheme) -> list[float]:
        tiling, terms = scheme.tiling(shape_of(signature)), self.cycles(signature, scheme)
        kernel, total = _kernel(tiling), sum(terms.values())
        return [
            *(value / total for value in terms.values()),
            *(log2(x) for x in (kernel.groups, kernel.interleaved, kernel.steps)),
            log2(gcd(kernel.steps, BANKS)),
            float(kernel.steps % LINE_WORDS == 0),
            float(tiling.pads(K)),
            float(tiling.trips[N] == 1),
            float(tiling.dual_buffer),
        ]

    def usage(self, signature: Signature, scheme: SnitchScheme) -> dict[str, int]:
        return {"L1 bytes": scheme.tiling(shape_of(signature)).l1_bytes}

    def caveat(self, signature: Signature, scheme: SnitchScheme) -> str | None:
        tiling = scheme.tiling(shape_of(signature))
        unknown = {
            "a shape this large": any(
                x > y for x, y in zip(tiling.shape, _MEASURED_SHAPES, strict=True)
            ),
            "this depth in K": tiling.tile[K] not in _MEASURED_DEPTHS,
            "this loop order": tiling.loops != Tiling(tiling.shape, tiling.tile).loops,
            "single buffering with M above 1": (
                not tiling.dual_buffer and bool(tiling.loops) and tiling.shape[M] > 1
            ),
            "padding in M or N": tiling.pads(M, N),
            f"a tile that {CORES} cores share unevenly": not candidates.shares_evenly(tiling),
        }
        reasons = [what for what, applies in unknown.items() if applies]
        uncovered = f"the published measurements do not cover {' or '.join(reasons)}"
        return "; ".join(filter(None, (tiling.hazard, uncovered if reasons else None))) or None


@memoized(256)
def _ranked(shape: Triple, hardware: SnitchHardware, order: tuple[int, ...]) -> list[Tiling]:
    """The candidates, the fastest first.

    Tiles that the cores share unevenly count only if there are no others: none was measured.
    """
    found = list(candidates.tilings(shape, hardware.l1_bytes, order)) or [
        candidates.smallest(shape)
    ]
    even = [tiling for tiling in found if candidates.shares_evenly(tiling)]
    constants = costs.fitted().costs
    return sorted(even or found, key=lambda t: sum(cycles.cycles(t, constants).values()))


def _schemes(tilings: Iterable[Tiling]) -> list[SnitchScheme]:
    return [SnitchScheme.of_tiling(tiling) for tiling in tilings]


def _kernel(tiling: Tiling) -> Kernel:
    return Kernel.expected(*tiling.shares()[0], tiling.tile[K])
