"""Operators that cut a tensor into parts, join parts, or pad one."""

from itertools import accumulate

from ..graph import sizes
from ..graph.builder import Builder
from ..graph.moves import element, replaced, sliced
from ..graph.sizes import LARGEST, Size, ceil_quotient, choose, largest, less, smallest
from ..graph.values import Scalar, Value, clamp, minimum
from . import axes
from .node import Node, Operator


def _concat(node: Node) -> Value:
    parts = node.inputs()
    axis = node.axis(node.attribute("axis"), parts[0].rank)
    node.require(len({(x.type, x.rank) for x in parts}) == 1, "its inputs differ in type or rank")
    # As in ONNX Runtime, the other sizes of an empty input do not matter.
    return node.build.concat([x for x in parts if x.count != 0] or parts, axis)


def _split(node: Node) -> list[Value]:
    x = node.input()
    axis = node.axis(node.attribute("axis", 0), x.rank)
    size, count = x.shape[axis], node.attribute("num_outputs", len(node.wanted))
    if lengths := node.integers(1, "split"):
        node.require(sizes.equal(sizes.total_of(lengths), size), f"its parts do not sum to {size}")
    else:
        each = ceil_quotient(size, count)
        lengths = [*[each] * (count - 1), size - each * (count - 1)]
        node.require(node.opset >= 18 or sizes.equal(lengths[-1], each), "its parts are uneven")
    for length in lengths:
        node.require(sizes.at_most(0, length), "a part has a negative size")
    pairs = zip(accumulate([0, *lengths]), lengths, strict=False)
    return [sliced(node.build, x, axis, start, largest(length, 0)) for start, length in pairs]


def _slice(node: Node) -> Value:
    x = node.input()
    starts, ends = node.integers(1, "starts") or [], node.integers(2, "ends") or []
    listed = axes.counted_from_start(node, node.integers(3, "axes") or range(len(starts)), x.rank)
    steps = node.integers(4) or [1] * len(starts)
    for step in steps:
        node.require(1 - sizes.equal(step, 0), "a step is 0")
    columns = zip(
        x.shape,
        axes.by_axis(listed, starts, [0] * x.rank),
        axes.by_axis(listed, ends, x.shape),
        steps := axes.by_axis(listed, steps, [1] * x.rank),
        strict=True,
    )
    spans = [_span(*column) for column in columns]

    def at(*point: Scalar) -> Scalar:
        places = zip(point, spans, steps, strict=True)
        return element(node.build, x, *(i * step + first for i, (first, _), step in places))

    return node.build.compute([length for _, length in spans], at)


def _span(size: Size, start: Size, end: Size, step: Size) -> tuple[Size, Size]:
    """The first position that a slice takes along an axis, and how many."""

    def within(position: Size, low: int, high: Size) -> Size:
        if isinstance(position, int) and abs(position) >= LARGEST:
            return high if position > 0 else smallest(low, high)
        return smallest(largest(choose(less(position, 0), position + size, position), low), high)

    def forward() -> tuple[Size, Size]:
        first = within(start, 0, size)
        return first, largest(ceil_quotient(within(end, 0, size) - first, largest(step, 1)), 0)

    def backward() -> tuple[Size, Size]:
        first = within(start, 0, size - 1)
        return first, largest(
            ceil_quotient(first - within(end, -1, size - 1), largest(-step, 1)), 0
        )

    if isinstance(forwards := less(0, step), int):
        return forward() if forwards else backward()
    first, length = (choose(forwards, *pair) for pair in zip(forward(), backward(), strict=True))
    return first, length


def _pad(node: Node) -> Value:
    build, x = node.build, node.input()
    mode = node.choice("mode", "constant", "reflect", "edge", "wrap")
    pads = node.integers(1, "pads") or node.integers(1, "paddings") or []
    listed = axes.counted_from_start(node, node.integers(3) or range(x.rank), x.rank)
    node.require(len(pads) == 2 * len(listed), "it needs two pads for each axis")
    halves = pads[: len(listed)], pads[len(listed) :]
    before, after = (axes.by_axis(listed, half, [0] * x.rank) for half in halves)
    given = node.optional(2)
    fill = build.scalars(given)[0] if given and given.count != 0 else node.attribute("value", 0)
    shape = [first + size + last for first, size, last in zip(before, x.shape, after, strict=True)]
    for axis, pair in enumerate(zip(before, after, strict=True)):
        first, last = (largest(-n, 0) for n in pair)
        kept = x.shape[axis] - first - last
        left = shape[axis] if mode == "constant" else kept
        node.require(sizes.at_most(0, left), "it cuts off more than there is")
        x = sliced(build, x, axis, smallest(first, x.shape[axis]), largest(kept, 0))
    before, after = ([largest(n, 0) for n in side] for side in (before, after))
    if mode == "constant":  # A cut at one end may reach into the padding at the other.
        shape = [largest(size, 0) for size in shape]
        return build.pad(x, list(map(smallest, before, shape)), shape, fill)
    for axis, (first, last) in enumerate(zip(before, after, strict=True)):
        has_source = sizes.any_of(less(0, x.shape[axis]), sizes.equal(first + last, 0))
        node.require(has_source, f"an empty axis has nothing to {mode}")
        x = _continued(build, x, axis, first, last, mode)
    return x


def _continued(build: Builder, x: Value, axis: int, before: Size, after: Size, mode: str) -> Value:
    """Only the margins need computed positions. The middle is a plain copy."""
    size = x.shape[axis]

    def source(i: Scalar) -> Scalar:
        if mode == "edge":
            return clamp(i, 0, size - 1)
        if mode == "wrap":
            return i % largest(size, 1)
        period = largest(2 * size - 2, 1)
        return minimum(i % period, period - i % period)

    def margin(start: Size, length: Size) -> Value:
        return build.compute(
            replaced(x.shape, axis, length),
            lambda *at: x.at(*at[:axis], source(at[axis] + start), *at[axis + 1 :]),
        )

    return build.concat([margin(-before, before), x, margin(size, after)], axis)


def _center_crop_pad(node: Node) -> Value:
    build, x = node.build, node.input()
    listed = [node.axis(axis, x.rank) for axis in node.attribute("axes", range(x.rank))]
    for axis, wanted in zip(listed, node.integers(1) or [], strict=True):
        node.require(sizes.at_most(0, wanted), "a size is negative")
        size, wanted = x.shape[axis], largest(wanted, 0)
        x = sliced(build, x, axis, largest(size - wanted, 0) // 2, smallest(size, wanted))
        before = replaced([0] * x.rank, axis, largest(wanted - size, 0) // 2)
        x = build.pad(x, before, replaced(x.shape, axis, wanted))
    return x


OPERATORS: dict[str, Operator] = {
    "CenterCropPad": _center_crop_pad,
    "Concat": _concat,
    "Pad": _pad,
    "Slice": _slice,
    "Split": _split,
}
