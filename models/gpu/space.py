"""A SPIR-V GPU's tiling space, and what its cost models know of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from math import log, log2, prod
from typing import Any, Literal

from ..elements import width
from ..regression import Regression
from ..signature import Signature
from ..space import Terms
from . import candidates
from .cycles import Launch
from .hardware import GpuHardware
from .scheme import GpuScheme, GpuTileSizes, shared_bytes, threads_own_results, violation

_LEAST_ITERATIONS = 1024
_SHORTLISTED_TILES, _SHORTLISTED = 3, 64


@dataclass(frozen=True)
class GpuSpace:
    hardware: GpuHardware

    needs_scheme = False

    @property
    def cycles_a_second(self) -> float:
        return self.hardware.hertz

    @property
    def validated_mode(self) -> Literal["scyc", "svrcyc"]:
        return "scyc"

    @property
    def shipped_correction(self) -> Regression | None:
        return None

    def parse(self, data: Any) -> GpuScheme:
        return GpuScheme.model_validate(data)

    def refusal(self, signature: Signature) -> str | None:
        if signature.kernel:
            return "kernels are generated for CPUs only"
        if signature.kind == "fill" or signature.iterations < _LEAST_ITERATIONS:
            return "it is too small for tiles to matter"
        if any(x.type not in ("f16", "f32", "i32") for x in signature.operands):
            return "only f16, f32 and i32 have a tiling space on the GPU"
        if len(signature.windows) == 2 and len(signature.parallel) < 4:
            return "IREE vectorizes it only under the recipe named-convolutions"
        if threads_own_results(signature) and next(self._legal_thread_schemes(signature), None):
            return None
        if self._subgroup_schemes(signature):
            return None
        return (
            "its fused ops have other loops than its root, and no SIMD group divides its reduction"
        )

    def schemes(self, signature: Signature, simulated: bool = False) -> list[GpuScheme]:
        return [*self._legal_thread_schemes(signature), *self._subgroup_schemes(signature)]

    def shortlist(self, signature: Signature) -> list[GpuScheme]:
        """No emulator can check a subgroup reduction, so one is used only once it is measured."""
        return _shortlist(self, signature) if threads_own_results(signature) else []

    def violation(self, signature: Signature, scheme: GpuScheme) -> str | None:
        return violation(signature, self.hardware, scheme)

    def baseline(self, signature: Signature) -> GpuScheme:
        """IREE vectorizes what it can divide, reduces rows by subgroup, and leaves the rest."""
        legal = self.shortlist(signature)
        wanted = 16 if signature.is_contraction else 4
        if usual := [s for s in legal if prod(x or 1 for x in s.tile_sizes.thread) == wanted]:
            return usual[0]
        if reducing := self._subgroup_schemes(signature):
            return reducing[-1]
        ones = tuple(int(loop in signature.parallel) for loop in range(len(signature.loops)))
        lane, simd = max(signature.parallel, default=0), self.hardware.simd_width
        workgroup = tuple(simd if loop == lane else one for loop, one in enumerate(ones))
        tiles = GpuTileSizes(workgroup=workgroup, thread=ones, reduction=(0,) * len(ones))
        return GpuScheme(tile_sizes=tiles, workgroup_size=(simd, 1, 1), pipeline="distribute")

    def least_predicted_gain(self, signature: Signature) -> float:
        """Wide, since the model has never been held against a measurement."""
        return 1.15 if signature.is_contraction else 1.5

    def usage(self, signature: Signature, scheme: GpuScheme) -> dict[str, int]:
        registers = round(Launch(signature, self.hardware, scheme).registers)
        return {
            "threads": scheme.threads,
            "shared bytes": shared_bytes(signature, scheme),
            "registers": registers,
        }

    def caveat(self, signature: Signature, scheme: GpuScheme) -> str | None:
        if (
            scheme.pipeline == "vectorize"
            and signature.windows
            and candidates.vector_width(signature) == 1
        ):
            return "no vector divides its last loop, so threads unroll scalars"
        return None

    def least_cycles(self, signature: Signature) -> Terms:
        gpu = self.hardware
        return {
            "arithmetic": signature.iterations / gpu.cores / gpu.lanes,
            "memory": signature.memory_bytes / gpu.memory_bytes_a_second * gpu.hertz,
        }

    def counts(self, signature: Signature, scheme: GpuScheme) -> tuple[float, ...]:
        launch = Launch(signature, self.hardware, scheme)
        spills = launch.registers > self.hardware.thread_registers
        work = launch.groups * launch.trips
        return (
            spills + (launch.occupancy < 0.5),
            work * launch.lines,
            work * launch.loads,
            -launch.occupancy,
        )

    def cycles(self, signature: Signature, scheme: GpuScheme) -> Terms:
        return Launch(signature, self.hardware, scheme).cycles()

    def features(self, signature: Signature, scheme: GpuScheme) -> list[float]:
        launch = Launch(signature, self.hardware, scheme)
        terms = launch.cycles()
        total = sum(terms.values())
        return [
            *(value / total for value in terms.values()),
            log(total / signature.iterations),
            launch.occupancy,
            log2(launch.registers),
            log2(scheme.threads),
            log2(scheme.workgroup_size[0]),
            log2(prod(launch.step)),
            log2((1 + launch.lines) / (1 + launch.loads)),
            log2(width(signature.result.type)),
            float(scheme.pipeline == "promote"),
            float(scheme.pipeline == "subgroup-reduce"),
            float(signature.is_contraction),
            float(bool(signature.windows)),
        ]

    def around(self, signature: Signature, thread: tuple[int, ...]) -> list[GpuScheme]:
        """The legal schemes with this thread tile."""
        found = candidates.thread_schemes(signature, self.hardware, thread)
        return [scheme for scheme in found if not self.violation(signature, scheme)]

    def cost(self, signature: Signature, scheme: GpuScheme) -> float:
        return sum(self.cycles(signature, scheme).values())

    def _legal_thread_schemes(self, signature: Signature) -> Iterator[GpuScheme]:
        for thread in candidates.thread_tiles(signature) if threads_own_results(signature) else ():
            yield from self.around(signature, thread)

    def _subgroup_schemes(self, signature: Signature) -> list[GpuScheme]:
        fused_rows = not threads_own_results(signature)
        worthwhile = fused_rows or not signature.is_contraction or len(signature.parallel) < 2
        found = candidates.subgroup_schemes(signature, self.hardware) if worthwhile else ()
        return [scheme for scheme in found if not self.violation(signature, scheme)]


@lru_cache(maxsize=1024)
def _shortlist(space: GpuSpace, signature: Signature) -> list[GpuScheme]:
    """Thread tiles are judged by one workgroup each, and only the best get all of theirs."""

    def sampled_cost(thread: tuple[int, ...]) -> float:
        found = candidates.thread_schemes(signature, space.hardware, thread)
        legal = next((s for s in found if not space.violation(signature, s)), None)
        return space.cost(signature, legal) if legal else float("inf")

    best = sorted(candidates.thread_tiles(signature), key=sampled_cost)[:_SHORTLISTED_TILES]
    schemes = [scheme for thread in best for scheme in space.around(signature, thread)]
    return sorted(schemes, key=lambda scheme: space.cost(signature, scheme))[:_SHORTLISTED]
