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
from ..code import Code
from ..copies import (
    BLOCK_BYTES,
    at_least,
    block_shape,
    copy_runs,
    first_true,
    interleaved,
    vector_lanes,
)
from ..registers import Index
from . import squares
from .axes import Loops, Place, StridedAxis, fitting_lanes, loops_of

_MOST_PLANES = 9
_RUNS_A_SIDE = 8
_LEAST_SQUARE = 8
"""An axis that is shorter, or that fills no segment, is better taken as planes."""


def generate(code: Code, kernel: Transposition, scheme: KernelScheme, processor: Processor) -> None:
    loops = loops_of(code, kernel)
    lanes = vector_lanes(scheme, loops.origin.source.element)
    read, written = loops.of_source[-1], loops.of_result[-1]
    side = max(squares.SEGMENT_BYTES // loops.element_bytes, _LEAST_SQUARE)
    if read is written:
        _copy_runs(loops, lanes)
    elif _is_below(written.size, side) and _is_below(read.result_stride, _MOST_PLANES + 1):
        _join_planes(loops, lanes)
    elif _is_below(read.size, side) and _is_below(written.source_stride, _MOST_PLANES + 1):
        _split_planes(loops, lanes)
    else:
        squares.transpose(loops, lanes)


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


def _pixels(
    loops: Loops, axis: StridedAxis, planes: Index, lanes: int
) -> Iterator[tuple[Place, int]]:
    """A loop over vectors of pixels along an axis: the first of each, and how many it has."""
    assert isinstance(planes, int)
    code, elements = loops.code, BLOCK_BYTES // loops.element_bytes // planes
    widths = [
        fitting_lanes(axis.size, min(lanes, 2 * squares.SEGMENT_BYTES // loops.element_bytes)),
        1,
    ]
    (side,) = block_shape(code, [axis.size], elements // lanes * lanes)
    for place, (span,) in loops.blocks({axis: side}, elements):
        for case in first_true(code, [at_least(axis.size, widths[0]), True]):
            pixels = axis.widened(code, span, widths[case])
            for step in axis.vectors(code, pixels, widths[case]):
                yield place.along(axis, pixels.start + step), widths[case]


def _planes(first: Place, axes: Sequence[StridedAxis]) -> list[Place]:
    places = [first]
    for axis in axes:
        assert isinstance(axis.size, int)
        places = [place.along(axis, step) for place in places for step in range(axis.size)]
    return places


def _is_below(size: Index, bound: int) -> bool:
    return isinstance(size, int) and size < bound
