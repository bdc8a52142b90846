"""Transposes a block at a time, in one of four ways. Each loads and stores whole vectors.

- The innermost axis stays: its runs are copied.
- The result ends in short axes, as pixels do: a vector of each plane is interleaved.
- The source ends in them: a few vectors are split into planes.
- Otherwise squares are transposed in registers.

The last vector along an axis overlaps the one before it. Two workgroups may so write the same
element, with the same bits.
"""

from collections.abc import Iterator, Sequence

from ....models.kernels.processor import Processor
from ....models.kernels.scheme import KernelScheme
from ....models.kernels.transposition import Transposition
from ..code import Code, Index, Register
from ..copies import (
    BLOCK_BYTES,
    Condition,
    Span,
    at_least,
    block_shape,
    copy_runs,
    first_true,
    interleaved,
    vector_lanes,
)
from .axes import Axis, Loops, Place, loops_of

_SEGMENT_BYTES = 16
"""Shuffles are cheapest within such a part of a register."""
_MOST_PLANES = 9
_RUNS_A_SIDE = 8
_SOURCE_RUN_BYTES, _RESULT_RUN_BYTES = 256, 256
_SMALL_SQUARE = 4


def generate(code: Code, kernel: Transposition, scheme: KernelScheme, processor: Processor) -> None:
    loops = loops_of(code, kernel)
    lanes = vector_lanes(scheme, loops.origin.source.element)
    read, written = loops.of_source[-1], loops.of_result[-1]
    side = max(_SEGMENT_BYTES // loops.element_bytes, 2 * _SMALL_SQUARE)
    if read is written:
        _copy_runs(loops, lanes)
    elif _is_below(written.size, side) and _is_below(read.result_stride, _MOST_PLANES + 1):
        _join_planes(loops, lanes)
    elif _is_below(read.size, side) and _is_below(written.source_stride, _MOST_PLANES + 1):
        _split_planes(loops, lanes)
    else:
        _transpose_squares(loops, lanes)


def _copy_runs(loops: Loops, lanes: int) -> None:
    """A block has a few neighbouring runs of the source, so that short ones use whole lines."""
    code, run, elements = loops.code, loops.of_result[-1], BLOCK_BYTES // loops.element_bytes
    if len(loops.of_result) == 1:
        for place, (span,) in loops.blocks({run: elements}, elements):
            first = place.along(run, span.start)
            copy_runs(code, (first.result, 0), (first.source, 0), 1, span.count, lanes)
        return
    read, written = loops.of_source[-2], loops.of_result[-2]
    across, length = block_shape(code, [code.least(written.size, _RUNS_A_SIDE), run.size], elements)
    (down,) = block_shape(code, [read.size], elements // (across * length))
    (across,) = block_shape(code, [written.size], elements // (down * length))
    sides = {read: down, written: across, run: length}
    for place, (reads, writes, span) in loops.blocks(sides, elements):
        corner = place.along(written, writes.start).along(run, span.start)
        for step in code.range(0, reads.count):
            first = corner.along(read, reads.start + step)
            target, source = (first.result, run.size), (first.source, written.source_stride)
            copy_runs(code, target, source, writes.count, span.count, lanes)


def _join_planes(loops: Loops, lanes: int) -> None:
    read = loops.of_source[-1]
    short = loops.of_result[loops.of_result.index(read) + 1 :]
    for place, size in _pixels(loops.without(short), read, read.result_stride, lanes):
        planes = [x.source.load(size) for x in _planes(place, short)]
        place.result.store(interleaved(planes, size))


def _split_planes(loops: Loops, lanes: int) -> None:
    written = loops.of_result[-1]
    short = loops.of_source[loops.of_source.index(written) + 1 :]
    for place, size in _pixels(loops.without(short), written, written.source_stride, lanes):
        planes = _planes(place, short)
        pixels = place.source.load(size * len(planes))
        for number, plane in enumerate(planes):
            plane.result.store(pixels.shuffle(pixels, range(number, pixels.lanes, len(planes))))


def _pixels(loops: Loops, axis: Axis, planes: Index, lanes: int) -> Iterator[tuple[Place, int]]:
    """A loop over vectors of pixels along an axis: the first of each, and how many it has."""
    assert isinstance(planes, int)
    code, elements = loops.code, BLOCK_BYTES // loops.element_bytes // planes
    widths = [_fitting(axis.size, min(lanes, 2 * _SEGMENT_BYTES // loops.element_bytes)), 1]
    (side,) = block_shape(code, [axis.size], elements // lanes * lanes)
    for place, (span,) in loops.blocks({axis: side}, elements):
        for case in first_true(code, [at_least(axis.size, widths[0]), True]):
            for start in _starts(code, axis, span, widths[case]):
                yield place.along(axis, start), widths[case]


def _planes(first: Place, axes: Sequence[Axis]) -> list[Place]:
    places = [first]
    for axis in axes:
        assert isinstance(axis.size, int)
        places = [place.along(axis, step) for place in places for step in range(axis.size)]
    return places


def _transpose_squares(loops: Loops, lanes: int) -> None:
    """A tile is several squares, which lie side by side in the result."""
    code, size = loops.code, loops.element_bytes
    read, written = loops.of_source[-1], loops.of_result[-1]
    side = _fitting(written.size, _fitting(read.size, _SEGMENT_BYTES // size))
    small = min(side, _SMALL_SQUARE)
    tiles = list(dict.fromkeys([(side, _fitting(written.size, lanes)), (small, small), (1, 1)]))
    fitting = [_both(at_least(read.size, x), at_least(written.size, y)) for x, y in tiles[:-1]]
    (down,) = block_shape(code, [read.size], _SOURCE_RUN_BYTES // size)
    (across,) = block_shape(code, [written.size], _RESULT_RUN_BYTES // size)
    for place, (reads, writes) in loops.blocks({read: down, written: across}, BLOCK_BYTES // size):
        for case in first_true(code, [*fitting, True]):
            height, length = tiles[case]
            for row in _starts(code, read, reads, height):
                for column in _starts(code, written, writes, length):
                    corner = place.along(read, row).along(written, column)
                    runs = [corner.along(written, x).source.load(height) for x in range(length)]
                    for number, vector in enumerate(_transposed_squares(runs)):
                        corner.along(read, number).result.store(vector)


def _transposed_squares(runs: Sequence[Register]) -> list[Register]:
    """The columns of a tall matrix, from its rows.

    Each square takes one segment of the vectors, so that no shuffle crosses from one to the next.
    """
    side, found = runs[0].lanes, list(runs)
    while len(found) > side:
        pairs = [(found[x], found[x + side]) for x in range(len(found)) if x // side % 2 == 0]
        found = [a.shuffle(b, range(2 * a.lanes)) for a, b in pairs]
    lanes, half = len(runs), side // 2
    low = [x // side * side + x % side // 2 + x % 2 * lanes for x in range(lanes)]
    high = [x + half for x in low]
    for _ in range(side.bit_length() - 1):
        halves = zip(found[:half], found[half:], strict=True)
        found = [a.shuffle(b, picks) for a, b in halves for picks in (low, high)]
    return found


def _starts(code: Code, axis: Axis, span: Span, lanes: int) -> Iterator[Index]:
    """A loop over the vectors that cover a span. The axis must have at least their lanes."""
    is_even = lanes == 1 or (isinstance(axis.size, int) and axis.size % lanes == 0)
    for start in code.range(span.start, span.end, lanes):
        yield start if is_even else code.least(start, axis.size - lanes)


def _fitting(size: Index, lanes: int) -> int:
    """So many lanes, or the largest power of two within a fixed size that is less."""
    return min(lanes, 1 << size.bit_length() - 1) if isinstance(size, int) else lanes


def _is_below(size: Index, bound: int) -> bool:
    return isinstance(size, int) and size < bound


def _both(a: Condition, b: Condition) -> Condition:
    if isinstance(a, bool):
        return a and b
    return (b and a) if isinstance(b, bool) else a & b
