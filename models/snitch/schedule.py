"""The commands that Quidditch generates for a tiling, in the order that the DMA core gives them."""

from collections.abc import Iterator
from dataclasses import dataclass

from .tiling import INPUT_LOOPS, Input, K, M, N, Tiling
from .transfers import DmaTransfer, block

ZEROS = "zeros"
"""The cluster's region that reads as zero."""


@dataclass(frozen=True)
class Wait:
    """Waits for all transfers but the latest `pending`. The engine finishes them in order."""

    pending: int = 0


@dataclass(frozen=True)
class Clip:
    """Works out how much of the next tile lies within its input."""


@dataclass(frozen=True)
class Compute:
    """A barrier, one tile on all cores, and another barrier."""

    a: str
    b: str
    row: int
    column: int


@dataclass(frozen=True)
class AddBias:
    sums: str


Command = DmaTransfer | Wait | Clip | Compute | AddBias
Position = dict[int, int]
"""The trip of each loop that has been entered."""


def schedule(tiling: Tiling) -> Iterator[Command]:
    rows, columns, _ = tiling.shape
    yield _clear("sums", tiling.padded(M) * tiling.padded(N))
    yield Wait()
    yield from _nest(tiling, {})
    sums = "unpadded sums" if tiling.pads(M, N) else "sums"
    if tiling.pads(M, N):
        yield block(("sums", 0), (sums, 0), (rows, columns), (tiling.padded(N), columns))
    yield block(("bias in memory", 0), ("bias", 0), (1, columns), (columns, columns))
    yield Wait()
    yield AddBias(sums)
    yield block(("result", 0), ("C", 0), (rows, columns), (columns, columns))
    yield Wait()


def fetch(tiling: Tiling, name: Input, at: Position) -> DmaTransfer:
    """The transfer that fetches the part of a tile that lies within its input."""
    loops, depth = INPUT_LOOPS[name], tiling.shape[K]
    row, column = (at.get(loop, 0) * tiling.tile[loop] for loop in loops)
    height = min(tiling.tile[loops[0]], tiling.shape[loops[0]] - row)
    size = (height, min(tiling.tile[K], depth - column))
    target = (_buffer(tiling, name, at), 0)
    return block((name, row * depth + column), target, size, (depth, tiling.tile[K]))


def _nest(tiling: Tiling, at: Position) -> Iterator[Command]:
    if fetches := list(_fetches(tiling, at)):
        yield from (*fetches, Wait())
    if len(at) == len(tiling.loops):
        yield _compute(tiling, at)
        return
    loop = tiling.loops[len(at)]
    steps = [{**at, loop: trip} for trip in range(tiling.trips[loop])]
    if tiling.dual_buffer and loop == tiling.loops[-1]:
        yield from _pipeline(tiling, steps)
    else:
        for step in steps:
            yield from _nest(tiling, step)


def _pipeline(tiling: Tiling, steps: list[Position]) -> Iterator[Command]:
    """The commands of a dual-buffered loop, which computes a tile while the next one arrives."""
    yield from _fetches(tiling, steps[0])
    for step, following in zip(steps, [*steps[1:], None], strict=True):
        fetches = list(_fetches(tiling, following)) if following else []
        yield from fetches
        yield Wait(pending=sum(isinstance(command, DmaTransfer) for command in fetches))
        yield _compute(tiling, step)


def _fetches(tiling: Tiling, at: Position) -> Iterator[Command]:
    """The commands that fetch the inputs which change at this depth of the loops.

    Padding in K adds to the sums, so it is cleared first. Padding in M or N is thrown away.
    """
    for name, (rows, _) in INPUT_LOOPS.items():
        if tiling.depth(name) == len(at):
            if tiling.pads(rows, K):
                yield Clip()
            if tiling.pads(K):
                # Quidditch's source waits here, but published cycles show that a clear overlaps
                # the arithmetic. The engine's order alone keeps it ahead of the fetch.
                yield _clear(_buffer(tiling, name, at), tiling.tile[rows] * tiling.tile[K])
            yield fetch(tiling, name, at)


def _compute(tiling: Tiling, at: Position) -> Compute:
    row, column = (at.get(loop, 0) * tiling.tile[loop] for loop in (M, N))
    return Compute(_buffer(tiling, "A", at), _buffer(tiling, "B", at), row, column)


def _buffer(tiling: Tiling, name: Input, at: Position) -> str:
    trip = at.get(tiling.loops[-1], 0) if tiling.loops else 0
    return f"{name}{trip % tiling.copies(name)}"


def _clear(buffer: str, words: int) -> DmaTransfer:
    return DmaTransfer(ZEROS, 0, buffer, 0, words, None)
