"""Weights of 2, 4 or 8 bits with a scale for each block. They stay packed in bytes."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ....runtime.buffers import Array
from .expansion import FLOAT, Expansion, Rule, Unsupported
from .graph import Node

_INT8_LEVEL = 4


@dataclass(frozen=True)
class _Blocks:
    """A matrix whose rows are cut into blocks. The first code of a byte is in its lowest bits."""

    packed: Array
    """uint8 [rows, blocks, bytes]."""
    scales: Array
    zeros: Array | None
    """[rows, blocks], as the scales are. Without them, the middle code stands for zero."""
    bits: int
    columns: int


def asks_for_rounding(nodes: Iterable[Node]) -> bool:
    """Whether all layers with weights in blocks have the accuracy level of int8 inputs."""
    levels: set[int] = set()
    for node in nodes:
        numbers = {attribute.name: attribute.i for attribute in node.attribute}
        if node.op_type in ("MatMulNBits", "DequantizeLinear") and numbers.get("block_size"):
            levels.add(numbers.get("accuracy_level", 0))
    return levels == {_INT8_LEVEL}


def _values(e: Expansion, blocks: _Blocks, rows: str = "") -> str:
    """The f32 matrix; or, given a vector of indices, only those rows."""

    def table(array: Array) -> str:
        shaped = array.reshape(*array.shape, *[1] * (4 - array.ndim))
        return e.op("Gather", shaped, rows) if rows else e.value(shaped)

    codes = table(blocks.packed)
    if blocks.bits < 8:
        shifts = np.arange(0, 8, blocks.bits, dtype=np.uint8)
        shifted = e.op("BitShift", codes, shifts, direction="RIGHT")
        codes = e.op("BitwiseAnd", shifted, np.array(2**blocks.bits - 1, np.uint8))
    middle = float(2 ** (blocks.bits - 1))
    zeros = middle if blocks.zeros is None else e.op("Cast", table(blocks.zeros), to=FLOAT)
    values = e.op("Mul", e.op("Sub", e.op("Cast", codes, to=FLOAT), zeros), table(blocks.scales))
    padded = blocks.packed[0].size * 8 // blocks.bits
    matrix = e.op("Reshape", values, [-1 if rows else len(blocks.packed), padded])
    return matrix if padded == blocks.columns else e.sliced(matrix, 0, blocks.columns)


def _stored(e: Expansion, names: list[str], shape: tuple[int, int], bits: int) -> _Blocks:
    """From ONNX Runtime's layout, in which zero points are packed too, or are floats."""
    if bits not in (2, 4, 8):
        raise Unsupported(f"with {bits} bits")
    (rows, columns), block_bytes = shape, e.attributes.get("block_size", 128) * bits // 8
    packed, scales = (e.constant(name).reshape(rows, -1) for name in names[:2])
    packed = np.pad(packed, [(0, 0), (0, scales.shape[1] * block_bytes - packed.shape[1])])
    zeros = e.constant(names[2]).reshape(rows, -1) if names[2] else None
    if zeros is not None and zeros.dtype == np.uint8:
        codes = (zeros[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)) & (2**bits - 1)
        zeros = codes.reshape(rows, -1)[:, : scales.shape[1]]
    return _Blocks(packed.reshape(rows, -1, block_bytes), scales, zeros, bits, columns)


def _repacked(codes: Array, scales: Array, zeros: Array | None, block: int) -> _Blocks:
    """From a matrix of ONNX's int4 or uint4, with blocks along its rows."""
    offset, (rows, columns) = 8 if codes.dtype.name == "int4" else 0, codes.shape
    zeros = np.zeros(scales.shape, np.int8) if zeros is None else zeros
    codes, zeros = ((x.astype(np.int8) + offset).astype(np.uint8) for x in (codes, zeros))
    codes = np.pad(codes, [(0, 0), (0, -columns % block)]).reshape(rows, -1, block)
    packed = codes[..., ::2] | codes[..., 1::2] << 4
    return _Blocks(packed, scales, None if np.all(zeros == 8) else zeros, 4, columns)


def _matmul(e: Expansion) -> list[str]:
    x, *weights, order, bias = e.inputs(6)
    e.refuse("weight_prepacked")
    rows, columns, block = (e.attributes[name] for name in ("N", "K", "block_size"))
    if order and e.constant(order)[:columns].tolist() != [i // block for i in range(columns)]:
        raise Unsupported("with blocks reordered by g_idx")
    matrix = _values(e, _stored(e, weights, (rows, columns), e.attributes.get("bits", 4)))
    return [e.plus(e.op("MatMul", x, e.op("Transpose", matrix, perm=[1, 0])), bias)]


def _gather(e: Expansion) -> list[str]:
    data, indices, scales, zeros = e.inputs(4)
    axes = e.attributes.get("gather_axis", 0), e.attributes.get("quantize_axis", 1)
    if len(e.shape(data)) != 2 or axes not in ((0, 1), (0, -1)):
        raise Unsupported("on anything but the rows of a matrix")
    table, bits = e.constant(data), e.attributes.get("bits", 4)
    if table.dtype == np.uint8:
        blocks = _stored(e, [data, scales, zeros], (len(table), table.shape[1] * 8 // bits), bits)
    else:
        block = e.attributes.get("block_size", 128)
        blocks = _repacked(table, e.constant(scales), e.graph.constant(zeros), block)
    rows = _values(e, blocks, e.op("Reshape", indices, [-1]))
    return [e.op("Reshape", rows, e.op("Concat", e.op("Shape", indices), [blocks.columns], axis=0))]


def _dequantize(e: Expansion) -> list[str] | None:
    """The QDQ form of 4-bit weights."""
    data, scales, zeros = e.inputs(3)
    block, dtype = e.attributes.get("block_size", 0), e.graph.dtype(data)
    if not block or block % 2 or dtype is None or dtype.name not in ("int4", "uint4"):
        return None
    codes, steps = e.graph.constant(data), e.graph.constant(scales)
    if codes is None or steps is None or codes.ndim != 2:
        return None
    offsets = e.constant(zeros) if zeros else None
    if e.attributes.get("axis", 1) % 2:
        return [_values(e, _repacked(codes, steps, offsets, block))]
    blocks = _repacked(codes.T, steps.T, None if offsets is None else offsets.T, block)
    return [e.op("Transpose", _values(e, blocks), perm=[1, 0])]


RULES: dict[str, Rule] = {
    "com.microsoft.MatMulNBits": _matmul,
    "com.microsoft.GatherBlockQuantized": _gather,
    "DequantizeLinear": _dequantize,
}
