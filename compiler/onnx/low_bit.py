"""Weights of 2, 4 or 8 bits with a scale for each block.

They stay packed in bytes, behind layers that unpack them. A byte's lowest bits hold its first code.
"""

import numpy as np

from ..graph import sizes
from ..graph.builder import Builder
from ..graph.elements import is_floating
from ..graph.moves import element, elementwise, replaced, sliced, transposed
from ..graph.values import Scalar, Value, clamp, select
from .node import Node, Operator
from .products import matmul
from .quantizing import Encoding, dequantized, with_encoding
from .tensors import Refused, Tensor

_BYTE = 8


def _unpacked(build: Builder, packed: Value, bits: int) -> Value:
    """The codes, in a longer last axis."""
    if bits == _BYTE:
        return packed
    codes = build.compute(
        (*packed.shape, _BYTE // bits),
        lambda *at: (packed.at(*at[:-1]) >> (at[-1] * bits).to("u8")) & (2**bits - 1),
    )
    return build.reshape(codes, (*packed.shape[:-1], packed.shape[-1] * (_BYTE // bits)))


def _zero_points(build: Builder, packed: Value | None, scales: Value, bits: int) -> Value:
    """One for each scale. Without any, the middle code stands for zero."""
    if packed is None:
        return build.constant(2 ** (bits - 1), "u8")
    *rows, blocks = scales.shape
    is_packed = packed.type == "u8"
    shape = (*rows, sizes.ceil_quotient(blocks * bits, _BYTE) if is_packed else blocks)
    build.same(packed.count, sizes.product(shape), message="its zero points do not fit its scales")
    zeros = build.reshape(packed, shape)
    if is_packed:
        zeros = sliced(build, _unpacked(build, zeros, bits), len(rows), 0, blocks)
    return zeros if (array := build.array(zeros)) is None else build.constant(array)


def _real(code: Scalar, scale: Scalar, zero: Scalar) -> Scalar:
    return (code.to("f32") - zero.to("f32")) * scale


def _matrix(node: Node, columns: int, depth: int) -> Value:
    """The weights of a MatMulNBits, as [columns, depth], with the depth in whole blocks."""
    build, packed, scales = node.build, node.input(1), node.input(2)
    bits, block = node.choice("bits", 4, 2, 8), node.attribute("block_size")
    blocks = -(-depth // block)
    stored = (columns, blocks, block * bits // _BYTE)
    build.same(packed.count, sizes.product(stored), message="its weights do not fit K and N")
    build.same(scales.count, columns * blocks, message="its scales do not fit K and N")
    scales = build.reshape(scales, (columns, blocks))
    zeros = _zero_points(build, node.optional(3), scales, bits)
    codes = _unpacked(build, build.reshape(packed, stored), bits)
    codes = build.reshape(codes, (columns, blocks * block))
    if node.optional(4):
        order = node.constant(4, "g_idx").reshape(-1)[:depth]
        if not np.array_equal(order, np.arange(depth) // block):
            raise Refused("with blocks reordered by g_idx")
    return with_encoding(build, codes, Encoding(scales, zeros, 1, block), _real)


def _matmul(node: Node) -> Tensor:
    build, x, bias = node.build, node.input(0), node.optional(5)
    columns, depth = node.attribute("N"), node.attribute("K")
    node.choice("weight_prepacked", 0)
    node.without_effect("accuracy_level")  # It is read for the model as a whole.
    build.same(x.shape[-1], depth, message="its input does not fit K")
    if node.input(1).count == 0:  # So a model leaves a projection out.
        node.without_effect("bits", "block_size", 2, 3, 4)
        y = build.full((*x.shape[:-1], columns), 0, x.type)
    else:
        weights = transposed(build, _matrix(node, columns, depth), (1, 0))
        y = matmul(build, build.pad(x, [0] * x.rank, (*x.shape[:-1], weights.shape[0])), weights)
    if bias:
        build.same(bias.count, columns, message="its bias does not fit N")
        y = elementwise(build, Scalar.__add__, y, build.reshape(bias, (columns,)))
    return Tensor(y, node.dtype(0))


def _repacked(node: Node) -> Value:
    """The reader holds ONNX's 4-bit types in bytes, and a module need store only half of those."""
    build, codes = node.build, node.input(0)
    array = codes.data
    if array is None or node.dtype(0).name not in ("int4", "uint4") or array.shape[-1] % 2:
        return codes
    offset = 8 * (codes.type == "i8")
    natural = (array + offset).astype(np.uint8)
    unpacked = _unpacked(build, build.constant(natural[..., ::2] | natural[..., 1::2] << 4), 4)
    return build.compute(codes.shape, lambda *at: unpacked.at(*at).to(codes.type) - offset)


def _table(node: Node) -> Value:
    """All that a GatherBlockQuantized gathers from."""
    build, data, scales, zeros = node.build, node.input(0), node.input(2), node.optional(3)
    bits, block = node.choice("bits", 4, 2, 8), node.attribute("block_size", 128)
    axis = node.axis(node.attribute("quantize_axis", 1), data.rank)
    node.require(scales.rank == data.rank, "its scales and its data differ in rank")
    if node.dtype(0) != np.uint8:
        if is_floating(data.type) and not block:
            block = node.fixed(data.shape[axis], "block has a length that")
        return dequantized(build, _repacked(node), Encoding(scales, zeros, axis, block))
    if zeros and bits < _BYTE and axis != data.rank - 1:
        raise Refused("with packed zero points, and blocks along another axis than the last")
    encoding = Encoding(scales, _zero_points(build, zeros, scales, bits), axis, block)
    return with_encoding(build, _unpacked(build, data, bits), encoding, _real)


def _gather(node: Node) -> Tensor:
    """Unlike Gather, it gives zeros for an index that is out of range."""
    build, table, indices = node.build, _table(node), node.input(1)
    axis = node.axis(node.attribute("gather_axis", 0), table.rank)
    size, end = table.shape[axis], axis + indices.rank
    node.require(sizes.less(0, size), "its table is empty")

    def at(*point: Scalar) -> Scalar:
        given = indices.at(*point[axis:end]).to("i64")
        index = select(given < 0, given + size, given)
        found = element(build, table, *point[:axis], clamp(index, 0, size - 1), *point[end:])
        return select((index >= 0) & (index < size), found, 0)

    return Tensor(build.compute(replaced(table.shape, axis, *indices.shape), at), node.dtype(2))


OPERATORS: dict[str, Operator] = {
    "com.microsoft.GatherBlockQuantized": _gather,
    "com.microsoft.MatMulNBits": _matmul,
}
