"""Operators that make a tensor from its shape, tell a shape, or give a tensor another."""

import numpy as np

from ..graph import sizes
from ..graph.elements import is_floating
from ..graph.moves import broadcast_shape, broadcast_to, elementwise, transposed
from ..graph.sizes import Size, product
from ..graph.values import Scalar, Value, lift, select
from . import axes
from .casts import as_type
from .functions import ceil
from .node import Node, Operator
from .tensors import Refused, Tensor, constant, dtype_of, held_as

_CONSTANT_FORMS = {
    "value": None,
    "sparse_value": None,
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


def shape_input(node: Node, position: int) -> list[Size]:
    """An input that holds a shape, which may have no negative size."""
    node.input(position)
    shape = node.integers(position) or []
    for size in shape:
        node.require(sizes.at_most(0, size), "a size is negative")
    return [sizes.largest(size, 0) for size in shape]


def _constant(node: Node) -> Tensor:
    for name, dtype in _CONSTANT_FORMS.items():
        if name in node.attributes:
            return constant(node.build, np.asarray(node.attribute(name), dtype))
    raise Refused("on strings")


def _identity(node: Node) -> Tensor:
    return node.tensor(0)


def _shape(node: Node) -> Value:
    part = node.input().shape[node.attribute("start", 0) : node.attribute("end", None)]
    return node.build.listing(part, [len(part)], "i64")


def _size(node: Node) -> Value:
    return node.build.listing([node.input().count], [], "i64")


def _constant_of_shape(node: Node) -> Tensor:
    value = node.attribute("value", np.zeros(1, np.float32))
    filled = node.build.full(shape_input(node, 0), value.item(), held_as(value.dtype))
    return Tensor(filled, value.dtype)


def _eye_like(node: Node) -> Tensor:
    x, shift = node.input(), node.attribute("k", 0)
    dtype = dtype_of(number) if (number := node.attribute("dtype", 0)) else node.dtype(0)

    def at(row: Scalar, column: Scalar) -> Scalar:
        return column.equals(row + shift).to(held_as(dtype))

    return Tensor(node.build.compute(x.shape, at), dtype)


def _range(node: Node) -> Value:
    build = node.build
    node.without_effect("stash_type")
    [start], [limit], [step] = (build.scalars(x) for x in node.inputs())
    if is_floating(start.type):
        node.require(build.measure(~step.equals(0)), "its step is 0")
        count = build.measure(as_type(ceil((limit - start) / step), "i64"))
    else:
        first, last, by = (build.measure(x) for x in (start, limit, step))
        node.require(1 - sizes.equal(by, 0), "its step is 0")
        count = -((first - last) // by)

    def at(position: Scalar) -> Scalar:
        return position.to(start.type) * step + start

    return build.compute([sizes.largest(count, 0)], at)


def _reshape(node: Node) -> Value:
    x, wanted = node.input(), node.integers(1, "shape") or []
    if not node.attribute("allowzero", 0):
        wanted = [_zero_as_own(node, size, x, axis) for axis, size in enumerate(wanted)]
    open_sizes = [sizes.equal(size, -1) for size in wanted]
    node.require(sizes.at_most(sizes.total_of(open_sizes), 1), "two of its sizes are -1")
    given = [
        sizes.choose(is_open, 1, size) for is_open, size in zip(open_sizes, wanted, strict=True)
    ]
    for size in given:
        node.require(sizes.at_most(0, size), "a size is below -1")
    known = product(given)
    is_determined = sizes.any_of(sizes.less(0, known), 1 - sizes.any_of(*open_sizes))
    node.require(is_determined, "a size of -1 stands beside one of 0")
    rest = 0 if known == 0 else x.count // known
    pairs = zip(open_sizes, given, strict=True)
    shape = [sizes.largest(sizes.choose(is_open, rest, size), 0) for is_open, size in pairs]
    _require_same_count(node, x, shape)
    return node.build.reshape(x, shape)


def _zero_as_own(node: Node, size: Size, x: Value, axis: int) -> Size:
    """A 0 stands for the input's own size. One that only follows from other sizes keeps its
    formula: the call then fails if that turns out to be 0, and the input's is not."""
    if axis >= x.rank or size == x.shape[axis]:
        return size
    if isinstance(size, int) or sizes.highest(size) <= 0 or _may_mark(size):
        return sizes.choose(sizes.equal(size, 0), x.shape[axis], size)
    stands_for_itself = sizes.any_of(sizes.less(0, size), sizes.equal(x.shape[axis], 0))
    node.require(stands_for_itself, f"its size {size} is 0")
    return size


def _may_mark(size: Size) -> bool:
    """Whether it may be meant as 0 or -1, and is no product of sizes that could only fall there."""
    return sizes.lowest(size) < 0 and len(sizes.terms_of(size)[0][0]) == 1


def _require_same_count(node: Node, x: Value, shape: list[Size]) -> None:
    """Sizes that both sides share are left out, which gives a condition that later passes use.

    One of those may be 0, so the rest need to agree only where the tensor is not empty.
    """
    own, new = list(x.shape), list(shape)
    shared = [size for size in x.shape if size in new and not new.remove(size)]
    for size in shared:
        own.remove(size)
    message = f"its input of shape {list(x.shape)} does not fill the shape {shape}"
    empty = (sizes.equal(size, 0) for size in shared)
    node.require(sizes.any_of(sizes.equal(product(own), product(new)), *empty), message)


def _flatten(node: Node) -> Value:
    x, axis = node.input(), node.attribute("axis", 1)
    node.require(-x.rank <= axis <= x.rank, f"the axis {axis} does not exist")
    return node.build.reshape(x, [product(x.shape[:axis]), product(x.shape[axis:])])


def _squeeze(node: Node) -> Value | Tensor:
    x, listed = node.input(), node.integers(1, "axes")
    if not listed:
        kept = node.build.reshape(x, [size for size in x.shape if size != 1])
        return Tensor(kept, node.dtype(0), squeezed=not isinstance(kept.count, int))
    marked = axes.marks(node, listed, x.rank)
    for is_listed, size in zip(marked, x.shape, strict=True):
        node.require(sizes.any_of(1 - is_listed, sizes.equal(size, 1)), f"{size} is not 1")
    return node.build.reshape(x, axes.without_marked(x.shape, marked, len(listed)))


def _unsqueeze(node: Node) -> Value:
    x, listed = node.input(), node.integers(1, "axes") or []
    marked = axes.marks(node, listed, x.rank + len(listed))
    shape = [
        sizes.choose(is_new, 1, axes.picked(axis - sizes.total_of(marked[:axis]), x.shape))
        for axis, is_new in enumerate(marked)
    ]
    return node.build.reshape(x, shape)


def _transpose(node: Node) -> Value:
    x = node.input()
    order = node.attribute("perm", range(x.rank)[::-1])
    node.require(sorted(order) == list(range(x.rank)), "perm is no order of its input's axes")
    return transposed(node.build, x, order)


def _expand(node: Node) -> Value:
    x = node.input()
    return broadcast_to(node.build, x, broadcast_shape(node.build, x.shape, shape_input(node, 1)))


def _tile(node: Node) -> Value:
    build, x, repeats = node.build, node.input(), shape_input(node, 1)
    pairs = list(zip(repeats, x.shape, strict=True))
    spread = build.compute([n for pair in pairs for n in pair], lambda *at: x.at(*at[1::2]))
    return build.reshape(spread, [count * size for count, size in pairs])


def _depth_to_space(node: Node) -> Value:
    build, x, block = node.build, node.input(), node.attribute("blocksize")
    images, channels, height, width = x.shape
    node.require(sizes.equal(channels % block**2, 0), "its channels do not fill whole blocks")
    depth, blocks_first = channels // block**2, node.choice("mode", "DCR", "CRD") == "DCR"
    middle = (block, block, depth) if blocks_first else (depth, block, block)
    split = build.reshape(x, [images, *middle, height, width])
    moved = transposed(build, split, (0, 3, 4, 1, 5, 2) if blocks_first else (0, 1, 4, 2, 5, 3))
    return build.reshape(moved, [images, depth, height * block, width * block])


def _space_to_depth(node: Node) -> Value:
    build, x, block = node.build, node.input(), node.attribute("blocksize")
    images, channels, *sides = x.shape
    for side in sides:
        node.require(sizes.equal(side % block, 0), f"{side} is no multiple of {block}")
    height, width = (side // block for side in sides)
    blocks_first = node.choice("mode", "DCR", "CRD") == "DCR"
    split = build.reshape(x, [images, channels, height, block, width, block])
    moved = transposed(build, split, (0, 3, 5, 1, 2, 4) if blocks_first else (0, 1, 3, 5, 2, 4))
    return build.reshape(moved, [images, channels * block**2, height, width])


def _trilu(node: Node) -> Value:
    build, x, upper = node.build, node.input(), node.attribute("upper", 1)
    shift = lift(0, "i64") if (k := node.optional(1)) is None else build.scalars(k)[0]

    def is_in_triangle(row: Scalar, column: Scalar) -> Scalar:
        return column - row >= shift if upper else column - row <= shift

    kept = build.compute(x.shape[-2:], is_in_triangle)
    return elementwise(build, lambda is_kept, element: select(is_kept, element, 0), kept, x)


OPERATORS: dict[str, Operator] = {
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "DepthToSpace": _depth_to_space,
    "Expand": _expand,
    "EyeLike": _eye_like,
    "Flatten": _flatten,
    "Identity": _identity,
    "Range": _range,
    "Reshape": _reshape,
    "Shape": _shape,
    "Size": _size,
    "SpaceToDepth": _space_to_depth,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": _transpose,
    "Trilu": _trilu,
    "Unsqueeze": _unsqueeze,
    "com.microsoft.Trilu": _trilu,
}
