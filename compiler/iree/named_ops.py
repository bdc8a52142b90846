"""Finds the nests that are exactly one of linalg's named ops.

IREE's passes for layouts and padding, and the recipes' rules, know an op only by its name.
"""

from dataclasses import dataclass

from ..graph.layers import Nest, loop_steps
from ..graph.sizes import Shape
from ..graph.values import Scalar, Value

_UNIT = "_"


@dataclass(frozen=True)
class _Spelling:
    """A letter stands for a loop, and `_` for a loop or an axis of 1 that the op lacks."""

    op: str
    combiner: str
    written: str
    reduced: str
    operands: tuple[str, ...]
    """The axes of each. `hy` is a window's, with its stops in loop `h` and its taps in `y`."""


_SUM, _MAXIMUM = "arith.addf", "arith.maximumf"
_SPELLINGS = (
    _Spelling("matmul", _SUM, "mn", "k", ("m k", "k n")),
    _Spelling("batch_matmul", _SUM, "bmn", "k", ("b m k", "b k n")),
    _Spelling("conv_2d_nchw_fchw", _SUM, "nfhw", "cyx", ("n c hy wx", "f c y x")),
    _Spelling("depthwise_conv_2d_nchw_chw", _SUM, "nc_hw", "_yx", ("n c _ hy wx", "c _ _ y x")),
    _Spelling("pooling_nchw_sum", _SUM, "nchw", "yx", ("n c hy wx",)),
    _Spelling("pooling_nchw_max", _MAXIMUM, "nchw", "yx", ("n c hy wx",)),
)


@dataclass(frozen=True)
class NamedOp:
    text: str
    """Its name and attributes."""
    operands: tuple[tuple[Value, Shape], ...]
    """Each with the shape in which the op takes it."""
    window: Shape | None
    """A pool takes one more operand, of this shape, and reads none of its elements."""
    shape: Shape


def named_op(nest: Nest) -> NamedOp | None:
    reads = nest.body.args if nest.body.op == "arith.mulf" else (nest.body,)
    if any(read.op != "read" for read in reads):
        return None
    return next(filter(None, (_spelled(nest, reads, each) for each in _SPELLINGS)), None)


def _spelled(nest: Nest, reads: tuple[Scalar, ...], spelling: _Spelling) -> NamedOp | None:
    letters = spelling.written + spelling.reduced
    form = (spelling.combiner, len(spelling.written), len(letters), len(spelling.operands))
    if form != (nest.combiner, nest.result.rank, len(nest.loops), len(reads)):
        return None
    loops = dict(zip(letters, nest.loops, strict=True))
    if any(size != 1 for letter, size in zip(letters, nest.loops, strict=True) if letter == _UNIT):
        return None
    steps, operands = dict.fromkeys("hwyx", 1), list[tuple[Value, Shape]]()
    for read, axes in zip(reads, map(str.split, spelling.operands), strict=True):
        if len(axes) != read.detail.rank:
            return None
        for axis, position, size in zip(axes, read.args, read.detail.shape, strict=True):
            if (found := loop_steps(position)) is None:
                return None
            moving = {letters[i]: n for i, n in found.items() if nest.loops[i] != 1}
            if moving.keys() != {letter for letter in axis if loops[letter] != 1}:
                return None
            if len(axis) > 1:
                steps |= moving
            elif size != loops[axis] or set(moving.values()) - {1}:
                return None
        kept = (size for axis, size in zip(axes, read.detail.shape, strict=True) if axis != _UNIT)
        operands.append((read.detail, tuple(kept)))
    strides, dilations = (f"dense<{[steps[x] for x in of]}> : tensor<2xi64>" for of in ("hw", "yx"))
    sliding = f" {{strides = {strides}, dilations = {dilations}}}" if "h" in letters else ""
    return NamedOp(
        f"linalg.{spelling.op}{sliding}",
        tuple(operands),
        nest.reduced if len(reads) == 1 else None,
        tuple(loops[letter] for letter in spelling.written if letter != _UNIT),
    )
