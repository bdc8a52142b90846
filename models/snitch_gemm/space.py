"""The GEMM kernel's tiling space, and what its cost models know of it."""

from dataclasses import dataclass
from math import log2
from typing import Any, Literal

from ..regression import Regression
from ..signature import Signature
from ..snitch.hardware import BANKS, CORES, LINE_WORDS
from ..snitch.space import is_f64_matmul, least_cluster_cycles, shape_of
from ..snitch.tiling import K, M, N
from ..space import Terms
from ..values import memoized
from . import candidates, costs, cycles
from .hardware import LEAST_DEPTH, MEMORY_BYTES, UNROLL, GemmHardware
from .scheme import GemmScheme

_SHORTLISTED, _SEARCHED = 16, 128
# The sizes of the shapes that the constants were fitted to, and of their smallest tiles.
_MEASURED_SIZES, _LEAST_MEASURED_SIDE = range(128, 385), 15
_fastest = memoized(256)(candidates.fastest)


@dataclass(frozen=True)
class GemmSpace:
    hardware: GemmHardware

    needs_scheme = True
    cycles_a_second = 1e9

    @property
    def validated_mode(self) -> Literal["scyc", "svrcyc"]:
        return "scyc"

    @property
    def shipped_correction(self) -> Regression | None:
        return costs.fitted().correction

    def parse(self, data: Any) -> GemmScheme:
        return GemmScheme.model_validate(data)

    def refusal(self, signature: Signature) -> str | None:
        if not is_f64_matmul(signature, transposed=False):
            return "snitch-gemm takes f64 matmul only, named as matmul_128x128x128_f64 is"
        shape = shape_of(signature)
        if shape[N] % UNROLL:
            return f"the kernel computes {UNROLL} columns at once, so pad N to a multiple of that"
        if shape[K] < LEAST_DEPTH:
            return f"the kernel needs a K of at least {LEAST_DEPTH}"
        if signature.memory_bytes > MEMORY_BYTES:
            return f"the operands take {signature.memory_bytes} bytes of memory, of {MEMORY_BYTES}"
        if next(candidates.tilings(shape, self.hardware.l1_bytes), None) is None:
            return f"no tile fits in {self.hardware.l1_bytes} bytes of L1"
        return None

    def schemes(self, signature: Signature, simulated: bool = False) -> list[GemmScheme]:
        return self._fastest(signature, _SEARCHED)

    def shortlist(self, signature: Signature) -> list[GemmScheme]:
        return self._fastest(signature, _SHORTLISTED)

    def violation(self, signature: Signature, scheme: GemmScheme) -> str | None:
        return scheme.tiling(shape_of(signature)).violation(self.hardware.l1_bytes)

    def baseline(self, signature: Signature) -> GemmScheme:
        """The cost model's pick, since the kernel has no default tiles."""
        return self.shortlist(signature)[0]

    def least_predicted_gain(self, signature: Signature) -> float:
        return 0

    def least_cycles(self, signature: Signature) -> Terms:
        return least_cluster_cycles(signature)

    def counts(self, signature: Signature, scheme: GemmScheme) -> tuple[float, ...]:
        """Counts causes of stalls; then stream set-ups, and loads of sums."""
        tiling = scheme.tiling(shape_of(signature))
        return (tiling.rows_a_core, tiling.crowded_share, tiling.tile_count, tiling.trips[K])

    def cycles(self, signature: Signature, scheme: GemmScheme) -> Terms:
        return cycles.cycles(scheme.tiling(shape_of(signature)), costs.fitted().costs)

    def features(self, signature: Signature, scheme: GemmScheme) -> list[float]:
        tiling, terms = scheme.tiling(shape_of(signature)), self.cycles(signature, scheme)
        total = sum(terms.values())
        return [
            *(value / total for value in terms.values()),
            *map(log2, tiling.tile),
            tiling.crowded_share,
            float(tiling.tile[N] % (BANKS // 2) == 0),
            float(tiling.tile[K] % LINE_WORDS == 0),
            float(tiling.tile[M] % CORES == 0),
        ]

    def usage(self, signature: Signature, scheme: GemmScheme) -> dict[str, int]:
        return {"L1 bytes": scheme.tiling(shape_of(signature)).l1_bytes}

    def caveat(self, signature: Signature, scheme: GemmScheme) -> str | None:
        tiling = scheme.tiling(shape_of(signature))
        unknown = {
            "a shape this small": min(tiling.shape) < _MEASURED_SIZES[0],
            "a shape this large": max(tiling.shape) > _MEASURED_SIZES[-1],
            "a tile this thin": min(tiling.tile) < _LEAST_MEASURED_SIDE,
        }
        reasons = " or ".join(what for what, applies in unknown.items() if applies)
        return f"the fitted measurements do not cover {reasons}" if reasons else None

    def _fastest(self, signature: Signature, count: int) -> list[GemmScheme]:
        found = _fastest(shape_of(signature), self.hardware.l1_bytes, costs.fitted().costs, count)
        return [GemmScheme.of(tiling.tile) for tiling in found]
