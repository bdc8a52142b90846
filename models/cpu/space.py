"""The CPU's tiling space, and what its cost models know of it."""

from dataclasses import dataclass
from math import log, log2, prod
from typing import Any, Literal

from ..elements import is_float, width
from ..regression import Regression
from ..scheme import divisors, spans
from ..signature import Signature
from ..space import Terms
from ..values import memoized
from . import cycles
from .blocking import distribution_schemes, plain_schemes, variations
from .hardware import CpuHardware
from .kernel import Tile, dispatch_events
from .scheme import CpuScheme, TileSizes, has_free_vectors, violation
from .vectors import lane_loop, lanes, streams, vector_tiles

_LEAST_ITERATIONS = 1024
_SHORTLISTED_VECTORS = 6
_SHORTLISTED_BLOCKINGS = 9
_SEARCHED_VECTORS = 64
_CACHE_BYTES_A_CYCLE = 32


@memoized(1024)
def ranked_vectors(signature: Signature, hardware: CpuHardware) -> list[Tile]:
    """Vector tiles, the best first, in one shot from the op counts and type widths.

    Every op of the dispatch is costed at the width of its own type, so a tile that suits the i8
    loads but spills the i64 rescale loses to one that suits both.
    """
    costs = cycles.fitted().cycles

    def cost(vector: Tile) -> float:
        events = dispatch_events(signature, hardware, vector)
        return sum(count * costs[event] for event, count in events.items())

    return sorted(vector_tiles(signature, hardware), key=cost)


@dataclass(frozen=True)
class CpuSpace:
    hardware: CpuHardware
    threads: int

    needs_scheme = False
    cycles_a_second = 3.5e9

    @property
    def validated_mode(self) -> Literal["scyc", "svrcyc"]:
        return "svrcyc"

    @property
    def shipped_correction(self) -> Regression | None:
        """It was fitted on x86-64, and nothing has shown that it carries over."""
        return cycles.fitted().correction if self.hardware.architecture == "x86_64" else None

    def parse(self, data: Any) -> CpuScheme:
        return CpuScheme.model_validate(data)

    def refusal(self, signature: Signature) -> str | None:
        if signature.kind == "fill":
            return "it only fills memory"
        if signature.iterations < _LEAST_ITERATIONS:
            return "it is too small for tiles to matter"
        return None

    def schemes(self, signature: Signature, simulated: bool = False) -> list[CpuScheme]:
        found = distribution_schemes(signature)
        if has_free_vectors(signature):
            found = (
                scheme
                for vector in ranked_vectors(signature, self.hardware)[:_SEARCHED_VECTORS]
                for plain in plain_schemes(signature, vector, self.threads)
                for scheme in (plain, *variations(signature, plain, self.hardware))
            )
        return [scheme for scheme in dict.fromkeys(found) if not violation(signature, scheme)]

    def shortlist(self, signature: Signature) -> list[CpuScheme]:
        if not has_free_vectors(signature):
            return []
        vectors = ranked_vectors(signature, self.hardware)[:_SHORTLISTED_VECTORS]
        found = (scheme for vector in vectors for scheme in self._blockings(signature, vector))
        return [scheme for scheme in found if not violation(signature, scheme)]

    def best_blocking(self, signature: Signature, vector: Tile) -> CpuScheme:
        options = plain_schemes(signature, spans(vector, signature.sizes), self.threads)
        return min(options, key=lambda scheme: sum(self.cycles(signature, scheme).values()))

    def violation(self, signature: Signature, scheme: CpuScheme) -> str | None:
        return violation(signature, scheme)

    def baseline(self, signature: Signature) -> CpuScheme:
        """IREE takes 8 rows of one register, 16 steps deep, in blocks of 64, or what divides."""
        lane, register = lane_loop(signature), lanes(signature, self.hardware)
        wanted = dict.fromkeys(signature.parallel[-2:] if signature.reductions else (), 8)
        wanted |= dict.fromkeys(signature.parallel if signature.is_transpose else (), register)
        wanted |= {loop: register for loop in signature.reductions[-1:] if streams(signature, loop)}
        wanted |= dict.fromkeys(signature.reductions[-1:] if signature.is_contraction else (), 8)
        if lane is not None and (
            signature.is_contraction or not wanted.keys() & signature.reductions
        ):
            wanted[lane] = register
        sizes = signature.sizes
        vector = tuple(min(size, wanted.get(loop, 1)) for loop, size in enumerate(sizes))
        if signature.windows:
            vector = tuple(
                divisors(size, tile)[-1] for size, tile in zip(sizes, vector, strict=True)
            )
        most = 64 if len(sizes) > 1 else 4096
        blocks = tuple(min(size, most) * (i in signature.parallel) for i, size in enumerate(sizes))
        tiles = TileSizes(
            distribution=blocks, vector=vector if has_free_vectors(signature) else None
        )
        return CpuScheme(
            tile_sizes=tiles, remainder="mask" if self.hardware.vector_bytes == 64 else "peel"
        )

    def least_predicted_gain(self, signature: Signature) -> float:
        """Shuffles and memory, which the models know least, decide all but contractions."""
        return 1.25 if signature.is_contraction else 1.6

    def usage(self, signature: Signature, scheme: CpuScheme) -> dict[str, int]:
        return {}

    def caveat(self, signature: Signature, scheme: CpuScheme) -> str | None:
        return None

    def least_cycles(self, signature: Signature) -> Terms:
        each = lanes(signature, self.hardware) * self.hardware.vector_pipes * self.threads
        steps = sum(
            op.iterations * (1 if op.is_contraction else len(op.body)) for op in signature.ops
        )
        loading = signature.memory_bytes / _CACHE_BYTES_A_CYCLE / self.threads
        return {"arithmetic": steps / each, "memory": loading}

    def counts(self, signature: Signature, scheme: CpuScheme) -> tuple[float, ...]:
        events = cycles.events_of(signature, self.hardware, scheme)

        def total(*terms: str) -> float:
            return sum(count for event, count in events.items() if cycles.TERM_OF[event] in terms)

        idle = max(1, self.threads / cycles.workgroups(signature, scheme))
        trouble = total("spills", "remainders", "shuffles") + events.get("load", 0)
        return (
            idle,
            trouble,
            events.get("multiply_add", 0),
            events["l2_line"] + events["memory_line"],
        )

    def cycles(self, signature: Signature, scheme: CpuScheme) -> Terms:
        return cycles.cycles(signature, self.hardware, self.threads, scheme)

    def features(self, signature: Signature, scheme: CpuScheme) -> list[float]:
        """The share of each cause in the estimate, and the tile in units of this hardware."""
        terms = cycles.cycles(signature, self.hardware, 1, scheme)
        total = sum(terms.values())
        vector = cycles.acting_vector(signature, self.hardware, scheme)
        lane, register = lane_loop(signature), lanes(signature, self.hardware)
        columns = vector[lane] if lane is not None else 1
        rows = prod(vector[loop] for loop in signature.parallel) / columns
        depth = prod(vector[loop] for loop in signature.reductions)
        ragged = [size % tile > 0 for size, tile in zip(signature.sizes, vector, strict=True)]
        share = spans(scheme.tile_sizes.distribution, signature.sizes)
        return [
            *(value / total for value in terms.values()),
            log(total * register / signature.iterations),
            log2(columns / register),
            log2(rows),
            log2(depth),
            log2(rows * columns / register / self.hardware.registers),
            log2(prod(share) / prod(vector)) / 4,
            log2(signature.memory_bytes / self.hardware.l2_bytes) / 2,
            log2(width(signature.operands[0].type)),
            float(lane is not None and ragged[lane]),
            float(any(ragged) and scheme.remainder == "mask"),
            float(any(size % tile for size, tile in zip(signature.sizes, share, strict=True))),
            float(signature.is_contraction),
            float(bool(signature.windows)),
            float(bool(signature.reductions)),
            float(is_float(signature.result.type)),
            float(self.hardware.registers > 16),
        ]

    def _blockings(self, signature: Signature, vector: Tile) -> list[CpuScheme]:
        options = list(plain_schemes(signature, vector, self.threads))
        enough = [s for s in options if cycles.workgroups(signature, s) >= self.threads] or options
        return enough[:: 1 + (len(enough) - 1) // _SHORTLISTED_BLOCKINGS]
