"""Concatenations, pads and transposes, done in the order in which their tensors are stored."""

from collections.abc import Sequence

from ....models.kernels.concatenation import Concatenation
from ....models.kernels.padding import PaddedSide, Padding
from ....models.kernels.transposition import Transposition
from ...graph.elements import signless
from ...graph.layers import Concat, Pad
from ...graph.values import Value
from .axes import Axis, Subscript, dense_strides, leaves, new_subscript, stride_of
from .operands import Input, Match, Operands
from .tracing import VIEWS, Tracer


def match_concat(tracer: Tracer, concat: Concat, subscript: Subscript) -> Match:
    operands = Operands(tracer.flow)
    order, parts = in_one_order(tracer, concat.parts, tracer.flow.is_output(concat.result))
    place = order.index(concat.axis)
    for number, (part, _) in enumerate(parts):
        operands.inputs[f"part{number}"] = part
    kernel = Concatenation(
        type=signless(concat.result.type),
        rows=operands.extent(leaves(*(subscript[i] for i in order[:place]))),
        parts=tuple(operands.extent(leaves(*(at[i] for i in order[place:]))) for _, at in parts),
        total=operands.extent(leaves(*(subscript[i] for i in order[place:]))),
    )
    return Match(kernel, operands, leaves(*(subscript[i] for i in order)))


def match_pad(tracer: Tracer, pad: Pad, subscript: Subscript, fill: Value) -> Match:
    operands, sides = Operands(tracer.flow), list[PaddedSide]()
    order, [(operands.inputs["source"], at)] = in_one_order(tracer, [pad.source])
    operands.inputs["fill"] = Input(fill)
    untouched: list[Axis] = []
    for axis in (*order, None):
        if axis is not None and pad.source.shape[axis] == pad.result.shape[axis]:
            untouched += leaves(subscript[axis])
            continue
        if untouched:
            sides.append(PaddedSide(inputs=(whole := operands.extent(untouched)), outputs=whole))
        untouched = []
        if axis is not None:
            inputs, outputs = (operands.extent(leaves(x[axis])) for x in (at, subscript))
            before, spacing = operands.extent_of(pad.before[axis]), pad.spacing[axis]
            sides.append(PaddedSide(inputs=inputs, outputs=outputs, before=before, spacing=spacing))
    kernel = Padding(type=signless(pad.result.type), sides=tuple(sides))
    return Match(kernel, operands, leaves(*(subscript[i] for i in order)))


def match_transpose(operands: Operands, wanted: Input) -> Match:
    runs: list[list[Axis]] = []
    strides = dense_strides(wanted.wanted)
    for axis in wanted.stored:
        if not runs or stride_of([runs[-1][-1], axis], strides) is None:
            runs.append([])
        runs[-1].append(axis)
    order = sorted(range(len(runs)), key=lambda i: wanted.wanted.index(runs[i][0]))
    operands.inputs["source"] = Input(wanted.value)
    shape = tuple(map(operands.extent, runs))
    kernel = Transposition(type=signless(wanted.value.type), shape=shape, order=tuple(order))
    return Match(kernel, operands, list(wanted.wanted))


def in_one_order(
    tracer: Tracer, values: Sequence[Value], in_own_order: bool = False
) -> tuple[list[int], list[tuple[Input, Subscript]]]:
    """The order of axes in which the largest is stored, and each value as an input in that."""
    flow, rank = tracer.flow, values[0].rank
    subscripts = [new_subscript(value.shape) for value in values]
    reads = [tracer.trace(*pair, VIEWS) for pair in zip(values, subscripts, strict=True)]
    stored = [
        Input(x.tensor, leaves(x.axes))
        if x.op == "read" and x.tensor and set(leaves(x.axes)) == set(leaves(*at))
        else Input(value, leaves(*at))
        for x, value, at in zip(reads, values, subscripts, strict=True)
    ]
    main = max(
        range(len(values)), key=lambda i: (values[i].data is None, flow.typical(values[i].count))
    )
    axes, at = list(stored[main].stored), subscripts[main]
    places = {i: axes.index(leaves(x)[0]) for i, x in enumerate(at) if leaves(x)}
    order = sorted(places, key=places.__getitem__)
    for axis in (i for i in range(rank) if i not in places):
        order.insert(order.index(axis - 1) + 1 if axis else 0, axis)
    if in_own_order or axes != leaves(*(at[i] for i in order)):
        order = list(range(rank))
    inputs = (
        Input(x.value, x.stored, leaves(*(at[i] for i in order)))
        for x, at in zip(stored, subscripts, strict=True)
    )
    return order, list(zip(inputs, subscripts, strict=True))
