"""What the kernels that only move data share: their units of work, their loops and their schemes.

They move integers of the element's width, so that no bit of a NaN changes. A run ends with a vector
that overlaps the one before it, which needs neither a mask nor a loop over the last elements.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...models.elements import ElementType, width
from ...models.kernels.move import Move
from ...models.kernels.processor import Processor
from ...models.kernels.scheme import KernelScheme, Variant
from .code import Code, digits, size_product
from .costs import L2_BYTES_A_CYCLE, L3_BYTES_A_CYCLE, Work
from .registers import Index, Pointer, Register
from .sharing import share_of
from .tiling import TileShape

BLOCK_BYTES = 2**14
"""Of the result, in one unit of work. With its source, that fits the first cache."""
INTEGERS: dict[int, ElementType] = {1: "i8", 2: "i16", 4: "i32", 8: "i64"}
_WORD_BYTES, _MOST_WORDS = 4, 16

Condition = Register | bool


@dataclass(frozen=True)
class Span:
    """Positions along one axis."""

    start: Index
    count: Index

    @property
    def end(self) -> Index:
        return self.start + self.count


def bits_of(element: ElementType) -> ElementType:
    return INTEGERS[width(element)]


def vector_lanes(scheme: KernelScheme, element: ElementType) -> int:
    """A scheme's columns count 32-bit words, whatever the element."""
    return scheme.tile_columns * _WORD_BYTES // width(element)


def block_shape(code: Code, sizes: Sequence[Index], elements: Index) -> list[Index]:
    """The sides of a block of at most so many elements, which is contiguous in a dense tensor."""
    sides: list[Index] = []
    for size in reversed(sizes):
        sides.insert(0, 1 if elements == 1 else code.most(code.least(size, elements), 1))
        elements //= sides[0]
    return sides


def shared_blocks(
    code: Code, sizes: Sequence[Index], sides: Sequence[Index]
) -> Iterator[list[Span]]:
    """A loop over the blocks of a tensor that this workgroup writes. None is empty."""
    counts = [(size + (side - 1)) // side for size, side in zip(sizes, sides, strict=True)]

    def span(number: Index, count: Index, size: Index, side: Index) -> Span:
        if count == 1:
            return Span(0, size)
        is_even = side == 1 or (isinstance(size, int) and size % side == 0)
        return Span(number * side, side if is_even else code.least(side, size - number * side))

    for unit in share_of(code, size_product(counts)):
        yield list(map(span, digits(unit, counts), counts, sizes, sides))


def at_least(size: Index, bound: int) -> Condition:
    return size >= bound if isinstance(size, int) else size.compare(">=", bound)


def first_true(code: Code, conditions: Sequence[Condition], start: int = 0) -> Iterator[int]:
    """Code for each condition that may be the first to hold, by its position."""
    if start == len(conditions):
        return
    condition = conditions[start]
    for holds in [condition] if isinstance(condition, bool) else code.either(condition):
        yield from [start] if holds else first_true(code, conditions, start + 1)


def run_vectors(
    code: Code, rows: Index, length: Index, lanes: int
) -> Iterator[tuple[Index, Index, int]]:
    """Code for the vectors that cover some runs of one length: each one's row, column and lanes.

    It picks the widest vector that fits a run once, outside the loop over the rows.
    """
    widths = [lanes >> x for x in range(lanes.bit_length())]
    for case in first_true(code, [at_least(length, x) for x in widths]):
        size = widths[case]
        for row in code.range(0, rows):
            if size == lanes:
                for column in code.range(0, length - size, size):
                    yield row, column, size
            elif size > 1 and length != size:
                yield row, 0, size
            yield row, length - size, size


def copy_runs(
    code: Code,
    target: tuple[Pointer, Index],
    source: tuple[Pointer, Index],
    rows: Index,
    length: Index,
    lanes: int,
) -> None:
    """The target and the source are each the first run and the distance to the next."""
    for row, column, size in run_vectors(code, rows, length, lanes):
        value = source[0].at(row * source[1]).at(column).load(size)
        target[0].at(row * target[1]).at(column).store(value)


def fill_runs(
    code: Code,
    target: tuple[Pointer, Index],
    value: Register,
    rows: Index,
    length: Index,
    lanes: int,
) -> None:
    for row, column, size in run_vectors(code, rows, length, lanes):
        target[0].at(row * target[1]).at(column).store(value.broadcast(size))


def interleaved(vectors: Sequence[Register], rows: int) -> Register:
    """Each vector holds a matrix of so many rows. This holds those matrices side by side."""
    widest = max(x.lanes for x in vectors)
    picks = [
        number * widest + row * (x.lanes // rows) + column
        for row in range(rows)
        for number, x in enumerate(vectors)
        for column in range(x.lanes // rows)
    ]
    joined = [x.shuffle(x, [min(lane, x.lanes - 1) for lane in range(widest)]) for x in vectors]
    while len(joined) > 2:
        pairs = zip(joined[::2], [*joined[1::2], joined[-1]], strict=False)
        joined = [a.shuffle(b, range(2 * a.lanes)) for a, b in pairs]
    return joined[0].shuffle(joined[-1], picks)


def violation(kernel: Move, scheme: KernelScheme, processor: Processor) -> str | None:
    rows, words, unrolled = scheme.tile_sizes.vector
    is_vector = rows == unrolled == words.bit_count() == 1 and words <= _MOST_WORDS
    if any(scheme.tile_sizes.cache) or not is_vector:
        return f"a {kernel.name} takes no blocks, and a vector tile of one row of 4, 8 or 16"
    return None


def tiles(kernel: Move, variant: Variant, processor: Processor) -> list[TileShape]:
    """One register, or two where they are no more than a cache line."""
    return [(1, x, 1) for x in (processor.lanes, 2 * processor.lanes) if x <= _MOST_WORDS]


def work(kernel: Move, scheme: KernelScheme, processor: Processor) -> Work:
    """Each register takes a cycle to store. Only a measurement can favour two at a time."""
    result = kernel.results[0].bytes
    rate = L3_BYTES_A_CYCLE if processor.is_large(kernel) else L2_BYTES_A_CYCLE
    return Work(
        arithmetic=result / (min(scheme.tile_columns, processor.lanes) * _WORD_BYTES),
        fused=0,
        memory=kernel.memory_bytes / rate,
        units=-(-result // BLOCK_BYTES),
    )
