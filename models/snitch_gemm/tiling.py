"""C[M,N] = A[M,K] x B[K,N] cut into tiles. The last tile of each loop is smaller, not padded."""

from dataclasses import dataclass
from functools import cached_property
from math import prod

from ..scheme import ceil_div
from ..snitch.hardware import BANKS, CORES, WORD_BYTES
from ..snitch.tiling import K, M, N, Triple
from .hardware import LEAST_DEPTH, UNROLL


@dataclass(frozen=True)
class GemmTiling:
    shape: Triple
    tile: Triple
    """No size is above the shape's."""

    @cached_property
    def trips(self) -> tuple[int, ...]:
        return tuple(map(ceil_div, self.shape, self.tile))

    @property
    def tile_count(self) -> int:
        return prod(self.trips)

    def position(self, number: int) -> Triple:
        """The trip in M, N and K of the tile with this number. K runs fastest, then N."""
        output, k = divmod(number, self.trips[K])
        m, n = divmod(output, self.trips[N])
        return m, n, k

    def sizes(self, position: Triple) -> Triple:
        """The true sizes of the tile at a position."""
        m, n, k = (min(self.tile[x], self.shape[x] - position[x] * self.tile[x]) for x in (M, N, K))
        return m, n, k

    @property
    def rows_a_core(self) -> int:
        """How many rows of C the busiest core computes, over all tiles along M."""
        full, rest = divmod(self.shape[M], self.tile[M])
        return full * ceil_div(self.tile[M], CORES) + ceil_div(rest, CORES)

    @property
    def crowded_share(self) -> float:
        """The share of C's columns that lie in tiles whose rows of B all start in one bank."""
        n, rest = self.tile[N], self.shape[N] % self.tile[N]
        crowded = (self.shape[N] - rest) * (n % BANKS == 0) + rest * (rest % BANKS == 0)
        return crowded / self.shape[N]

    def l1_buffers(self) -> dict[str, int]:
        """Bytes by operand. Each has two buffers."""
        m, n, k = self.tile
        words = {"A tiles": m * k, "B tiles": k * n, "C tiles": m * n}
        return {name: 2 * WORD_BYTES * count for name, count in words.items()}

    @property
    def l1_bytes(self) -> int:
        return sum(self.l1_buffers().values())

    def violation(self, l1_bytes: int) -> str | None:
        """Why the kernel cannot run these tiles, or None if it can."""
        rest = self.shape[K] % self.tile[K]
        if self.l1_bytes > l1_bytes:
            return f"it needs {self.l1_bytes} bytes of L1, of {l1_bytes}"
        if self.tile[N] % UNROLL or self.shape[N] % UNROLL:
            return f"the kernel computes {UNROLL} columns at once, so n is a multiple of {UNROLL}"
        if self.tile[K] < LEAST_DEPTH:
            return f"the kernel needs a tile at least {LEAST_DEPTH} deep in K"
        if 0 < rest < LEAST_DEPTH:
            return f"the last tile is {rest} deep in K, and the kernel needs {LEAST_DEPTH}"
        return None
