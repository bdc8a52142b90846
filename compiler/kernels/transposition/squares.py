"""Exchanges two axes by transposing squares in registers.

for each block:
    for each tile, along the source's rows:
        load its rows, shuffle them, and store its columns
"""

from collections.abc import Sequence

from ..copies import BLOCK_BYTES, Condition, Span, at_least, block_shape, copy_runs, first_true
from ..registers import Index, Register
from .axes import Loops, Place, StridedAxis, fitting_lanes

SEGMENT_BYTES = 16
"""Shuffles are cheapest within such a part of a register."""
_SMALL_SQUARE = 4
_BLOCK_ROWS, _BLOCK_ROW_BYTES = 64, 256
"""Of a block of the result."""
_CROWDED_STRIDE_BYTES = 512
"""Rows that lie a multiple of this apart share too few sets of the first cache to stay in it."""


def transpose(loops: Loops, lanes: int) -> None:
    """A tile is several squares, side by side in the result. Short axes take smaller tiles."""
    code, size = loops.code, loops.element_bytes
    read, written = loops.of_source[-1], loops.of_result[-1]
    side = fitting_lanes(written.size, fitting_lanes(read.size, SEGMENT_BYTES // size))
    small, largest = min(side, _SMALL_SQUARE), (side, fitting_lanes(written.size, lanes))
    tiles = list(dict.fromkeys([largest, (small, small), (1, 1)]))
    fitting = [_both(at_least(read.size, x), at_least(written.size, y)) for x, y in tiles[:-1]]
    (rows,) = block_shape(code, [read.size], _BLOCK_ROWS)
    (columns,) = block_shape(code, [written.size], _BLOCK_ROW_BYTES // size)
    for place, spans in loops.blocks({read: rows, written: columns}, BLOCK_BYTES // size):
        for case in first_true(code, [*fitting, True]):
            is_crowded = _is_crowded(read.result_stride * size) if case == 0 else False
            _transpose_block(loops, place, spans, tiles[case], is_crowded)


def _transpose_block(
    loops: Loops, place: Place, spans: list[Span], tile: tuple[int, int], is_crowded: Condition
) -> None:
    """A crowded block is gathered in scratch memory, and then written a whole row at a time."""
    code, (height, length) = loops.code, tile
    read, written = loops.of_source[-1], loops.of_result[-1]
    rows, columns = read.widened(code, spans[0], height), written.widened(code, spans[1], length)
    corner = place.along(read, rows.start).along(written, columns.start)
    target, stride = corner.result, read.result_stride
    if is_crowded is not False:
        is_crowded = code.constant(1, "i1") if is_crowded is True else is_crowded
        pitch = _BLOCK_ROW_BYTES // loops.element_bytes
        target = code.scratch(_BLOCK_ROWS * pitch, target.element).otherwise(is_crowded, target)
        stride = is_crowded.select(code.index(pitch), stride)
    origin, down = Place(corner.source, target), StridedAxis(read.size, read.source_stride, stride)
    for column in written.vectors(code, columns, length):
        for row in read.vectors(code, rows, height):
            first = origin.along(written, column).along(down, row)
            runs = [first.along(written, x).source.load(height) for x in range(length)]
            for number, vector in enumerate(_transposed_squares(runs)):
                first.along(down, number).result.store(vector)
    if is_crowded is not False:
        with code.when(is_crowded):
            result = corner.result, read.result_stride
            copy_runs(code, result, (target, stride), rows.count, columns.count, length)


def _is_crowded(stride_bytes: Index) -> Condition:
    rest = stride_bytes % _CROWDED_STRIDE_BYTES
    return rest == 0 if isinstance(rest, int) else rest.compare("==", 0)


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


def _both(a: Condition, b: Condition) -> Condition:
    if isinstance(a, bool):
        return a and b
    return (b and a) if isinstance(b, bool) else a & b
