"""Ways to rearrange and to combine values that many operators share."""

from collections.abc import Callable, Sequence
from typing import overload

from . import sizes
from .builder import Builder, flat_position, point_at
from .layers import Nest, Reshape
from .sizes import Shape, Size, Substitution, as_atom, terms_of
from .values import Operand, Scalar, Value, clamp, lift, rebuilt, select


def transposed(build: Builder, x: Value, order: Sequence[int]) -> Value:
    """Axis `i` of the result is axis `order[i]` of `x`."""
    places = [list(order).index(axis) for axis in range(x.rank)]
    shape = [x.shape[axis] for axis in order]
    return build.compute(shape, lambda *at: x.at(*(at[i] for i in places)))


def sliced(build: Builder, x: Value, axis: int, start: Size, length: Size, step: Size = 1) -> Value:
    """The caller has made sure that all these positions exist."""
    if (start, length, step) == (0, x.shape[axis], 1):
        return x
    return build.compute(
        replaced(x.shape, axis, length),
        lambda *at: element(build, x, *at[:axis], at[axis] * step + start, *at[axis + 1 :]),
    )


def replaced(shape: Sequence[Size], axis: int, *new: Size) -> Shape:
    """A shape with some sizes, or none, in place of one."""
    return (*shape[:axis], *new, *shape[axis + 1 :])


@overload
def elementwise(build: Builder, function: Callable[[Scalar], Scalar], x: Value, /) -> Value: ...
@overload
def elementwise(
    build: Builder, function: Callable[[Scalar, Scalar], Scalar], a: Value, b: Value, /
) -> Value: ...
@overload
def elementwise(build: Builder, function: Callable[..., Scalar], *values: Value) -> Value: ...
def elementwise(build: Builder, function: Callable[..., Scalar], *values: Value) -> Value:
    """The values are broadcast as in NumPy, and `function` gets an element of each."""
    shape = broadcast_shape(build, *(x.shape for x in values))
    fitted = [stretched(build, x, shape) for x in values]
    return build.compute(shape, lambda *at: function(*(aligned(x, at) for x in fitted)))


def broadcast_to(build: Builder, x: Value, shape: Sequence[Size]) -> Value:
    """Requires each of its sizes to be 1 or the shape's."""
    build.require(int(x.rank <= len(shape)), "an input has more axes than it can be broadcast to")
    for own, size in zip(reversed(x.shape), reversed(shape), strict=False):
        build.require(_fits(own, size), f"an input's size {own} cannot be broadcast to {size}")
    fitted = stretched(build, x, shape)
    return build.compute(shape, lambda *at: aligned(fitted, at))


def broadcast_shape(build: Builder, *shapes: Sequence[Size]) -> Shape:
    rank = max(map(len, shapes), default=0)
    found: list[Size] = []
    for column in zip(*((1,) * (rank - len(x)) + tuple(x) for x in shapes), strict=True):
        given = [size for size in dict.fromkeys(column) if size != 1]
        # One that is 1 only when all the others are must be the result's size.
        whole = [x for x in given if not any(_may_stretch(x, other) for other in given)]
        size = min(whole, key=sizes.complexity) if whole else sizes.broadcast(*given)
        message = f"sizes {' and '.join(map(str, given))} are neither equal nor 1"
        for own in given:
            build.require(_fits(own, size), message)
        found.append(size)
    return tuple(found)


def stretched(build: Builder, x: Value, shape: Sequence[Size]) -> Value:
    """`x` with each size a fixed 1 or the shape's own, for a shape that it broadcasts to.

    A size that only a call tells may turn out to be 1, and must then be repeated.
    """
    pairs = list(zip(x.shape, shape[len(shape) - x.rank :], strict=True))
    x = build.reshape(x, [own if own == 1 or _may_stretch(own, n) else n for own, n in pairs])
    steps = [sizes.equal(own, n) for own, (_, n) in zip(x.shape, pairs, strict=True)]
    return build.compute(
        [1 if own == 1 else n for own, n in pairs],
        lambda *at: x.at(*(i * step for i, step in zip(at, steps, strict=True))),
    )


def aligned(x: Value, point: Sequence[Operand]) -> Scalar:
    """The element of a stretched value at a point of the whole shape."""
    return x.at(*point[len(point) - x.rank :])


def element(build: Builder, x: Value, *positions: Operand) -> Scalar:
    """`x.at`, for a few elements of a large value. Narrow weights are widened only there."""
    layer = build.contents.makers.get(x) if build.contents.is_constant(x) else None
    point = [lift(position, "i64") for position in positions]
    if isinstance(layer, Reshape):
        source = layer.source
        return element(build, source, *point_at(flat_position(point, x.shape), source.shape))
    if not isinstance(layer, Nest) or layer.combiner:
        return x.at(*point)

    def leaf(part: Scalar, args: list[Scalar]) -> Scalar:
        if part.op == "read":
            return element(build, part.detail, *args)
        return point[part.loop] if part.op == "loop" else part

    return rebuilt(layer.body, leaf)


def checked_indices(
    build: Builder, indices: Value, size: Size, negative: bool = True
) -> Callable[..., Scalar]:
    """Fails a call unless all are positions along an axis; `negative` ones count from its end.

    It gives a function like `indices.at`, whose results lie within the axis whatever the data.
    """
    lowest, span = -size if negative else 0, build.contents.span(indices)
    within = span is not None and sizes.less(span[1], size) == 1

    def given(*at: Operand) -> Scalar:
        return indices.at(*at).to("i64")

    if span is not None and within and sizes.at_most(0, span[0]) == 1:
        return given
    message = f"an index lies outside an axis of size {size}"
    build.require(sizes.any_of(sizes.less(0, size), sizes.equal(indices.count, 0)), message)
    if indices.data is not None and span is not None:
        build.require(
            sizes.all_of(sizes.at_most(lowest, span[0]), sizes.less(span[1], size)), message
        )
    else:
        build.require_all(
            indices.shape, lambda *at: (given(*at) >= lowest) & (given(*at) < size), message
        )

    def position(*at: Operand) -> Scalar:
        index = given(*at)
        return clamp(select(index < 0, index + size, index) if negative else index, 0, size - 1)

    return position


def _fits(own: Size, size: Size) -> Size:
    same = sizes.equal(own, size)
    return sizes.any_of(same, sizes.equal(own, 1)) if _may_stretch(own, size) else same


def _may_stretch(own: Size, other: Size) -> bool:
    """Whether `own` can be 1 while the other is not."""
    if own == other or other == 1 or sizes.equal(own, 1) == 0:
        return False
    if (atom := as_atom(own)) and atom.op == "min":
        return any(_may_stretch(part, other) for part in atom.args)
    alone = [(x[0], n) for x, n in terms_of(own) if len(x) == 1 and abs(n) == 1]
    solved = {x: x.size - n * (own - 1) for x, n in alone}
    return not any(
        x not in sizes.atoms_of(value) and Substitution({x: value})(other) == 1
        for x, value in solved.items()
    )
