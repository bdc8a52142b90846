"""The kernel's one loop. Step i stores tile i-2, fetches tile i and computes tile i-1."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from math import prod

from ..snitch.tiling import K, M, N, Triple
from ..snitch.transfers import DmaTransfer, block
from .tiling import GemmTiling

_OPERAND_LOOPS = {"A": (M, K), "B": (K, N), "C": (M, N)}


@dataclass(frozen=True)
class Product:
    """The multiplication of one tile by all cores."""

    sizes: Triple
    accumulates: bool
    """Whether it adds to the sums of an earlier tile, and so has to load them."""


@dataclass(frozen=True)
class PipelineStep:
    """The work between two barriers. The DMA core waits for the store before it fetches."""

    store: DmaTransfer | None
    fetches: tuple[DmaTransfer, ...]
    product: Product | None
    buffers: tuple[str, ...]
    """The names of the buffers that hold the product's A, B and C."""

    @property
    def transfers(self) -> tuple[DmaTransfer, ...]:
        return (self.store, *self.fetches) if self.store else self.fetches


def schedule(tiling: GemmTiling) -> Iterator[PipelineStep]:
    """Every step, in order."""
    return (_step(tiling, number) for number in range(tiling.tile_count + 2))


def distinct_steps(tiling: GemmTiling) -> Iterator[tuple[PipelineStep, int]]:
    """At most 66 steps, each with the number of steps that differ from it in addresses only.

    A step depends on its tile and on the tiles before and after it. So along each loop only the
    first trip and the last two are special, and the time of any shape takes the same work to add.
    """
    yield _step(tiling, 0), 1
    for trips in product(*map(_distinct_trips, tiling.trips)):
        (m, n, k), counts = zip(*trips, strict=True)
        number = (m * tiling.trips[N] + n) * tiling.trips[K] + k
        yield _step(tiling, number + 1), prod(counts)
    yield _step(tiling, tiling.tile_count + 1), 1


def _distinct_trips(trips: int) -> list[tuple[int, int]]:
    special = [(trip, 1) for trip in sorted({0, max(trips - 2, 0), trips - 1})]
    return [*special, (1, trips - 3)] if trips > 3 else special


def _step(tiling: GemmTiling, number: int) -> PipelineStep:
    tiles, depth = range(tiling.tile_count), tiling.trips[K]
    stores = number - 2 in tiles and (number - 1) % depth == 0
    # C is fetched for the first tile along K, although the kernel then overwrites it.
    fetched = "" if number not in tiles else "AB" if number % depth else "ABC"
    return PipelineStep(
        store=_transfer(tiling, "C", number - 2, to_l1=False) if stores else None,
        fetches=tuple(_transfer(tiling, name, number, to_l1=True) for name in fetched),
        product=_product(tiling, number - 1) if number - 1 in tiles else None,
        buffers=tuple(_buffer(tiling, name, number - 1) for name in _OPERAND_LOOPS),
    )


def _product(tiling: GemmTiling, number: int) -> Product:
    position = tiling.position(number)
    return Product(tiling.sizes(position), position[K] > 0)


def _transfer(tiling: GemmTiling, name: str, number: int, to_l1: bool) -> DmaTransfer:
    """Moves one tile of an operand. In L1 its rows lie end to end, also if it is a smaller one."""
    position, (down, across) = tiling.position(number), _OPERAND_LOOPS[name]
    sizes, pitch = tiling.sizes(position), tiling.shape[across]
    offset = position[down] * tiling.tile[down] * pitch + position[across] * tiling.tile[across]
    memory, l1 = (name, offset), (_buffer(tiling, name, number), 0)
    size = (sizes[down], sizes[across])
    if to_l1:
        return block(memory, l1, size, (pitch, sizes[across]))
    return block(l1, memory, size, (sizes[across], pitch))


def _buffer(tiling: GemmTiling, name: str, number: int) -> str:
    """A and B change buffers with every tile, and C with every tile of the output."""
    return f"{name}{(number // tiling.trips[K] if name == 'C' else number) % 2}"
