"""Writes a padded tensor a block at a time: some whole rows of a plane, or a piece of a long one.

for each block of the result:
    find the rectangle of the source that lies in it
    fill the block before the rectangle, after it, and between its rows
    copy the rectangle
"""

from dataclasses import dataclass

from ....models.elements import width
from ....models.kernels.padding import Padding
from ....models.kernels.processor import Processor
from ....models.kernels.scheme import KernelScheme
from ..code import Code, ceil_div, flat
from ..copies import (
    BLOCK_BYTES,
    Span,
    bits_of,
    block_shape,
    copy_runs,
    fill_runs,
    interleaved,
    shared_blocks,
    vector_lanes,
)
from ..registers import Index, Pointer, Register

_MOST_SHUFFLED_SPACING = 4
_SHUFFLED_BYTES = 16


@dataclass(frozen=True)
class _Axis:
    inputs: Index = 1
    outputs: Index = 1
    before: Index = 0
    spacing: int = 1

    def inputs_in(self, code: Code, outputs: Span) -> Span:
        """Those of the source's positions that lie among these of the result."""
        if (self.inputs, self.before, self.spacing) == (self.outputs, 0, 1):
            return outputs
        first, end = (
            code.least(ceil_div(code.most(x - self.before, 0), self.spacing), self.inputs)
            for x in (outputs.start, outputs.end)
        )
        return Span(first, end - first)


def generate(code: Code, kernel: Padding, scheme: KernelScheme, processor: Processor) -> None:
    element, lanes = bits_of(kernel.type), vector_lanes(scheme, kernel.type)
    source, result = code.input("source", element), code.output("result0", element)
    fill, axes = code.input("fill", element).load(), _merged_axes(code, kernel)
    inputs, outputs = [x.inputs for x in axes], [x.outputs for x in axes]
    plane = block_shape(code, outputs[-2:], BLOCK_BYTES // width(element))
    stride, spacing = outputs[-1] * axes[-2].spacing, axes[-1].spacing
    for block in shared_blocks(code, outputs, [*[1] * (len(axes) - 2), *plane]):
        spans = [axis.inputs_in(code, span) for axis, span in zip(axes, block, strict=True)]
        rows, length = spans[-2].count, spans[-1].count
        for span in (*spans[:-2], spans[-1]):
            rows *= code.least(span.count, 1)
        start = flat([x.start for x in block], outputs)
        end = start + block[-2].count * block[-1].count
        corner = [x.before + span.start * x.spacing for x, span in zip(axes, spans, strict=True)]
        first = flat(corner, outputs)
        target = result.at(first), stride
        runs = source.at(flat([x.start for x in spans], inputs)), inputs[-1]
        if spacing > 1:
            fill_runs(code, (result.at(start), 0), fill, 1, end - start, lanes)
            _spread(code, target, runs, rows, length, spacing, fill)
            continue
        is_empty = code.index(rows).compare("==", 0)
        head_end = is_empty.select(code.index(end), first)
        tail = is_empty.select(code.index(end), first + (rows - 1) * stride + length)
        for turn in code.range(0, 2):
            is_head = code.index(turn).compare("==", 0)
            at, stop = is_head.select(code.index(start), tail), is_head.select(head_end, end)
            fill_runs(code, (result.at(at), 0), fill, 1, stop - at, lanes)
        copy_runs(code, target, runs, rows, length, lanes)
        if block[-2].count != 1:
            gaps = result.at(first + length), stride
            fill_runs(code, gaps, fill, code.most(rows - 1, 0), stride - length, lanes)


def _merged_axes(code: Code, kernel: Padding) -> list[_Axis]:
    """At least two. One with no padding joins the one before it, which makes the runs longer."""
    axes: list[_Axis] = []
    for side in kernel.sides:
        inputs, outputs, before = map(code.extent, (side.inputs, side.outputs, side.before))
        if side.is_unchanged and axes and axes[-1].spacing == 1:
            last = axes.pop()
            before = 0 if last.before == 0 else last.before * inputs
            inputs, outputs = last.inputs * inputs, last.outputs * inputs
        axes.append(_Axis(inputs, outputs, before, side.spacing))
    return [_Axis()] * (2 - len(axes)) + axes


def _spread(
    code: Code,
    target: tuple[Pointer, Index],
    source: tuple[Pointer, Index],
    rows: Index,
    length: Index,
    spacing: int,
    fill: Register,
) -> None:
    """Copies runs with their elements apart.

    A vector also writes the gap after its last element, so it never holds a run's last.
    """
    lanes = _SHUFFLED_BYTES // width(fill.element)
    shuffled = code.most(length - 1, 0) // lanes * lanes if spacing <= _MOST_SHUFFLED_SPACING else 0
    for row in code.range(0, rows):
        written, read = target[0].at(row * target[1]), source[0].at(row * source[1])
        for column in code.range(0, shuffled, lanes):
            vectors = [read.at(column).load(lanes), *[fill.broadcast(lanes)] * (spacing - 1)]
            written.at(column * spacing).store(interleaved(vectors, lanes))
        for column in code.range(shuffled, length):
            written.at(column * spacing).store(read.at(column).load())
