"""Concatenations and slices between kernels, done in the order in which the kernels store."""

from ...iree.builder import Tensor
from ...iree.mlir import IrValue, Operation, integers
from .axes import Unsupported, leaves, new_subscript
from .fragments import Fragment
from .layer import Input
from .nests import element_of
from .tracing import VIEWS, Tracer

MOVES = ("tensor.concat", "tensor.extract_slice")


def moved_as_stored(tracer: Tracer, op: Operation) -> tuple[IrValue, Operation]:
    """A replacement for the op's result with no transpose on either side, and the new op in it."""
    sizes, result = tracer.sizes, op.results[0]
    shape, sources = sizes.shape(result), list(op.operands)
    if op.name != "tensor.concat" and (
        len(sources) > 1 or len(sizes.shape(sources[0])) != len(shape)
    ):
        raise Unsupported
    # A size that only the result tells is not yet known where the new ops go.
    if any(x.value == result for size in shape for x in sizes.factors(size)[1]):
        raise Unsupported
    subscripts = [new_subscript(sizes.shape(source)) for source in sources]
    reads = [tracer.trace(*pair, VIEWS) for pair in zip(sources, subscripts, strict=True)]
    pairs = list(zip(reads, subscripts, strict=True))
    if any(read.tensor is None or set(read.axes) != set(leaves(*at)) for read, at in pairs):
        raise Unsupported
    read, at = next(((x, at) for x, at in pairs if list(x.axes) != leaves(*at)), pairs[0])
    starts = [min((read.axes.index(axis) for axis in leaves(x)), default=-1) for x in at]
    order = sorted(range(len(shape)), key=starts.__getitem__)
    if list(read.axes) == leaves(*at) or list(read.axes) != leaves(*(at[i] for i in order)):
        raise Unsupported

    fragment, element = Fragment(sizes), element_of(result)
    build, parts = fragment.build, list[Tensor]()
    for source, (read, at) in zip(sources, pairs, strict=True):
        wanted = leaves(*(at[i] for i in order))
        tensor = fragment.input(Input(read.tensor, list(read.axes), wanted, read.type))
        parts.append(
            build.reshape(tensor, fragment.dense([sizes.shape(source)[i] for i in order], element))
        )
    moved = fragment.dense([shape[i] for i in order], element)
    if op.name == "tensor.concat":
        moved = build.concatenate(parts, order.index(op.attributes["dim"].value), moved)
    else:
        starts, steps = (
            [integers(op, f"static_{x}")[i] for i in order] for x in ("offsets", "strides")
        )
        moved = build.slice(parts[0], moved.shape, starts, steps)
    back = build.transpose(moved, [order.index(i) for i in range(len(shape))])
    replacement, stored = fragment.inline([op], [build.reshape(back, fragment.like(result)), moved])
    return replacement, stored.owner.operation
