"""Undoes the widening of quantized matmuls by the ONNX import.

The import computes (a - a_zero) @ (b - b_zero) as i32 x i32 -> i64. Differences of bytes fit i16
and their sum fits i32, for which processors have dot-product instructions. The result is exact.
"""

from ..builder import Tensor
from ..mlir import IrValue, Operation, block_of, children, ir, made_by
from .rewriting import Match
from .weights import is_plain_matmul

Range = tuple[int, int]
_I16, _I32 = 2**15, 2**31


def narrow_matmul(match: Match) -> Tensor | None:
    if not is_plain_matmul(match.op):
        return None
    a, b, init = match.operands
    if not {a.element, b.element} <= {"i32", "i64"} or init.element not in ("i32", "i64"):
        return None
    largest = [max(map(abs, _range(x, match.relied_on))) for x in list(match.op.operands)[:2]]
    if max(largest) >= _I16 or largest[0] * largest[1] * a.shape[-1] >= _I32:
        return None
    build = match.build
    narrow = [
        build.elementwise([x], "i16", f"%y = arith.trunci %x0 : {x.element} to i16") for x in (a, b)
    ]
    product = build.named(match.op.name, narrow, build.zeros(init.shape, "i32"))
    add = "%y = arith.addi %x0, %x1 : i32"
    if init.element == "i64":
        add = "%wide = arith.extsi %x0 : i32 to i64\n%y = arith.addi %wide, %x1 : i64"
    return build.elementwise([product, init], init.element, add)


def _range(tensor: IrValue, proof: list[Operation]) -> Range:
    """Bounds on a tensor's elements. The ops that give the bounds are added to `proof`."""
    bits = tensor.type.element_type.width
    anything = (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
    op = made_by(tensor, "linalg.generic", "tensor.expand_shape", "tensor.collapse_shape")
    if op is None or bits <= 8 or not _can_bound(op):
        return anything
    if op.name == "linalg.generic":
        inputs = [_range(value, proof) for value in list(op.operands)[:-1]]
        bounds = _body_range(op, inputs)
    else:
        bounds = _range(op.operands[0], proof)
    if op not in proof:
        proof.append(op)
    return bounds if anything[0] <= bounds[0] and bounds[1] <= anything[1] else anything


def _can_bound(op: Operation) -> bool:
    if op.name != "linalg.generic":
        return True
    known = set(list(block_of(op).arguments)[:-1])
    for step in children(op):
        simple = step.name in ("arith.extsi", "arith.extui", "arith.subi", "linalg.yield")
        if not simple or not set(step.operands) <= known:
            return False
        known.update(step.results)
    types = [getattr(value.type, "element_type", None) for value in op.operands]
    return len(op.results) == 1 and all(isinstance(kind, ir.IntegerType) for kind in types)


def _body_range(op: Operation, inputs: list[Range]) -> Range:
    ranges: dict[IrValue, Range] = dict(zip(block_of(op).arguments, inputs, strict=False))
    *steps, terminator = children(op)
    for step in steps:
        low, high = ranges[step.operands[0]]
        if step.name == "arith.extui" and low < 0:
            low, high = 0, 2 ** step.operands[0].type.width - 1
        elif step.name == "arith.subi":
            other = ranges[step.operands[1]]
            low, high = low - other[1], high - other[0]
        limit = 2 ** (step.result.type.width - 1)
        ranges[step.result] = (low, high) if -limit <= low and high < limit else (-limit, limit - 1)
    return ranges[terminator.operands[0]]
