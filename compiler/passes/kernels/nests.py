"""What kind of op an op is, as far as finding layers is concerned."""

import re
from dataclasses import dataclass
from functools import cached_property

from ....models.kernels.program import SCALAR_OPS
from ....models.signature import strides_of
from ...iree.mlir import IrValue, Operation, block_of, children, maker, walk
from ...iree.signatures import indexing_maps
from .axes import Dimension, Subscript, Unsupported

RESHAPES = (
    "tensor.collapse_shape",
    "tensor.expand_shape",
    "tensor.reshape",
    "tensor.cast",
    "flow.tensor.reshape",
)
QUANTIZE, DEQUANTIZE = "iree_linalg_ext.quantize_affine", "iree_linalg_ext.dequantize_affine"
ATTENTION, SOFTMAX = "iree_linalg_ext.attention", "linalg.softmax"
COMBINERS = {
    "arith.addf": "sum",
    "arith.addi": "sum",
    "arith.maximumf": "max",
    "arith.maxnumf": "max",
    "arith.maxsi": "max",
    "arith.minimumf": "min",
    "arith.minnumf": "min",
}
_FUSABLE = SCALAR_OPS | {"math.fpowi", "math.powf", "arith.constant"}
_WIDENING = {f"arith.{x}" for x in "extsi extui extf subi subf sitofp uitofp mulf".split()}
_LINEAR = re.compile(r"0|d\d+( \* \d+)?( \+ d\d+( \* \d+)?)?")


@dataclass(frozen=True)
class Nest:
    """An op that is a loop nest with indexing maps."""

    op: Operation
    maps: list[list[dict[int, int]]]
    """For each operand and dimension, how far each loop moves the index."""
    loops: int

    @cached_property
    def inputs(self) -> list[IrValue]:
        return list(self.op.operands)[: len(self.op.operands) - len(self.op.results)]

    @cached_property
    def reductions(self) -> list[int]:
        written = {loop for dimension in self.maps[len(self.inputs)] for loop in dimension}
        return [loop for loop in range(self.loops) if loop not in written]

    @cached_property
    def body(self) -> list[str]:
        return [step.name for step in children(self.op)[:-1]]

    @cached_property
    def windows(self) -> list[int]:
        """The dimensions of the first operand along which a filter slides."""
        return [i for i, loops in enumerate(self.maps[0]) if sum(loops.values()) > 1]

    @cached_property
    def is_view(self) -> bool:
        """Whether it only transposes or broadcasts."""
        copies = bool(self.op.regions) and not self.body and len(self.inputs) == 1
        return copies and not self.reductions and not self.windows

    @cached_property
    def is_elementwise(self) -> bool:
        plain = not self.reductions and not self.windows and len(self.op.results) == 1
        return plain and self.op.name != ATTENTION and set(self.body) <= _FUSABLE

    @cached_property
    def is_resize(self) -> bool:
        """Whether it takes elements from positions that it computes from its own."""
        return not self.inputs and {"linalg.index", "tensor.extract"} <= set(self.body)

    @cached_property
    def combiner(self) -> tuple[str, IrValue] | None:
        """For a reduction: how its first result takes in a term, and that term."""
        if not self.reductions or not self.op.regions or self.op.name == ATTENTION:
            return None
        total = block_of(self.op).arguments[len(self.inputs)]
        step = maker(children(self.op)[-1].operands[0])
        if step is None or step.name not in COMBINERS or total not in list(step.operands):
            return None
        return COMBINERS[step.name], next((x for x in step.operands if x != total), total)

    @cached_property
    def is_contraction(self) -> bool:
        """A sum of products of two tensors: a matmul or a convolution."""
        step = self.combiner and self.combiner[0] == "sum" and maker(self.combiner[1])
        two = sum(bool(dimensions) for dimensions in self.maps[: len(self.inputs)]) == 2
        return bool(step) and two and step.name in ("arith.mulf", "arith.muli")

    def subscript(self, operand: int, loops: list[Dimension]) -> Subscript:
        if any(sum(dimension.values()) > 1 for dimension in self.maps[operand]):
            raise Unsupported
        return tuple(loops[next(iter(x))] if x else () for x in self.maps[operand])


class Ops:
    """Answers questions about the ops of one function, and remembers the answers."""

    def __init__(self) -> None:
        self._nests: dict[Operation, Nest | None] = {}
        self._constant: dict[Operation, bool] = {}

    def nest(self, op: Operation) -> Nest | None:
        if op not in self._nests:
            self._nests[op] = _read_nest(op)
        return self._nests[op]

    def is_view(self, op: Operation) -> bool:
        return op.name in RESHAPES or bool((nest := self.nest(op)) and nest.is_view)

    def is_elementwise(self, op: Operation) -> bool:
        return bool((nest := self.nest(op)) and nest.is_elementwise)

    def source(self, tensor: IrValue) -> Operation | None:
        """The op that computes a tensor, behind any views."""
        op = maker(tensor)
        return self.source(op.operands[0]) if op and self.is_view(op) else op

    def is_constant(self, op: Operation | None) -> bool:
        """Whether its results follow from constants alone."""
        if op is None or not op.name.startswith(("arith.", "linalg.", "tensor.", "iree_linalg")):
            return op is not None and "is_immutable" in op.attributes
        if op not in self._constant:
            inner = list(walk(op))
            captured = (maker(x) for step in inner for x in step.operands)
            sources = [maker(x) for x in op.operands] + [
                x for x in captured if x and x not in inner
            ]
            self._constant[op] = op.name == "tensor.empty" or all(map(self.is_constant, sources))
        return self._constant[op]

    def widens(self, op: Operation) -> bool:
        """Whether it is part of turning bytes or halves into wider numbers."""
        nest = self.nest(op)
        if op.name == DEQUANTIZE or not nest or not nest.is_elementwise:
            return op.name == DEQUANTIZE
        whole = (
            x
            for x, dimensions in zip(nest.inputs, nest.maps, strict=False)
            if dimensions == nest.maps[-1]
        )
        return set(nest.body) <= _WIDENING and any(map(self._is_narrow, whole))

    def _is_narrow(self, tensor: IrValue) -> bool:
        if element_of(tensor) in ("i8", "f16", "bf16"):
            return True
        op = maker(tensor)
        if op and self.is_view(op):
            return self._is_narrow(op.operands[0])
        return op is not None and self.widens(op)


def element_of(value: IrValue) -> str:
    return str(getattr(value.type, "element_type", value.type))


def users(op: Operation) -> list[Operation]:
    """The ops of the same block that use its elements, and not only its shape."""
    found: list[Operation] = []
    for user in (use.owner.operation for result in op.results for use in result.uses):
        while user.block != op.block:
            user = user.parent.operation
        found += [user] * (user.name != "tensor.dim" and user not in found)
    return found


def _read_nest(op: Operation) -> Nest | None:
    if op.name in (QUANTIZE, DEQUANTIZE, ATTENTION):
        maps = [attribute.value for attribute in op.attributes["indexing_maps"]]
    elif op.name.startswith("linalg.") and op.regions and op.results:
        maps = indexing_maps(op)
    else:
        return None
    texts = [[str(result) for result in each.results] for each in maps]
    if not all(_LINEAR.fullmatch(text) for each in texts for text in each):
        return None
    return Nest(op, [[strides_of(text) for text in each] for each in texts], maps[0].n_dims)
