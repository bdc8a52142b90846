"""C[M,N] = A[M,K] x B[N,K]^T under one scheme: its loops, and the L1 that they take."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Literal

from ..scheme import ceil_div
from .hardware import CORES, WORD_BYTES

M, N, K = 0, 1, 2
MEASURED_ORDER = (K, M, N)
"""The only loop order for which cycle counts were published."""

Triple = tuple[int, int, int]
Input = Literal["A", "B"]
INPUT_LOOPS: dict[Input, tuple[int, int]] = {"A": (M, K), "B": (N, K)}


@dataclass(frozen=True)
class Tiling:
    shape: Triple
    tile: Triple
    """An untiled dimension has its whole size here."""
    order: tuple[int, ...] = MEASURED_ORDER
    dual_buffer: bool = True

    @cached_property
    def trips(self) -> tuple[int, ...]:
        return tuple(map(ceil_div, self.shape, self.tile))

    @cached_property
    def loops(self) -> tuple[int, ...]:
        """The loops that have more than one trip, outermost first. The others fold away."""
        return tuple(loop for loop in self.order if self.trips[loop] > 1)

    def padded(self, loop: int) -> int:
        return self.trips[loop] * self.tile[loop]

    def pads(self, *loops: int) -> bool:
        return any(self.shape[loop] % self.tile[loop] for loop in loops)

    @property
    def hazard(self) -> str | None:
        """Why Quidditch may compute wrong results with this tiling, or None."""
        if self.dual_buffer and self.pads(K):
            return (
                "a dual-buffered tile that pads K can give wrong results, "
                "according to Quidditch's source"
            )
        return None

    def depth(self, name: Input) -> int:
        """How many loops lie around an input's fetch: it leaves those that it does not vary in."""
        return max(
            (i + 1 for i, loop in enumerate(self.loops) if loop in INPUT_LOOPS[name]), default=0
        )

    def runs(self, depth: int) -> int:
        return prod(self.trips[loop] for loop in self.loops[:depth])

    def copies(self, name: Input) -> int:
        """How many buffers an input has: two if the innermost loop fetches it and is pipelined."""
        return 2 if self.dual_buffer and self.depth(name) == len(self.loops) > 0 else 1

    @property
    def split_loop(self) -> int:
        """The loop that the cores share out: the tile's larger side, or M on a tie."""
        return M if self.tile[M] >= self.tile[N] else N

    def shares(self) -> list[tuple[int, int]]:
        """The rows and columns that each busy core computes of a tile."""
        size = self.tile[self.split_loop]
        chunk = ceil_div(size, CORES)
        parts = [min(chunk, size - start) for start in range(0, size, chunk)]
        return [(x, self.tile[N]) if self.split_loop == M else (self.tile[M], x) for x in parts]

    def l1_buffers(self) -> dict[str, int]:
        """Bytes by buffer. Quidditch allocates them one after another, and reuses none."""
        (m, n, k), outputs = self.tile, self.shape[M] * self.shape[N]
        words = {
            "A tiles": self.copies("A") * m * k,
            "B tiles": self.copies("B") * n * k,
            "sums": self.padded(M) * self.padded(N),
            "unpadded sums": outputs if self.pads(M, N) else 0,
            "bias": self.shape[N],
            "result": outputs,
        }
        return {name: count * WORD_BYTES for name, count in words.items() if count}

    @cached_property
    def l1_bytes(self) -> int:
        return sum(self.l1_buffers().values())
