"""Reads the signature of a configured dispatch function."""

from typing import Any, cast, get_args

from pydantic import ValidationError

from ...models.elements import ELEMENT_TYPES, ElementType
from ...models.signature import Argument, Loop, Op, Operand, OpKind, Packing, Signature, Step
from ...models.values import first_problem
from .mlir import IrValue, Operation, block_of, children, integers, ir, made_by, maker, walk

SUBSPAN = "hal.interface.binding.subspan"


class Untunable(Exception):
    """Why a dispatch keeps IREE's default."""


def compute_ops(function: Operation) -> list[Operation]:
    """The loop nests, in the order of `Signature.ops`."""
    return [op for op in children(function) if op.name.startswith("linalg.")]


def read_signature(function: Operation) -> Signature:
    if any(not span.result.type.has_static_shape for span in _memory_spans(function)):
        raise Untunable("its sizes are known only at run time, and no kernel computes it")
    root = next((op for op in walk(function) if "root_op" in op.attributes), None)
    ops = compute_ops(function)
    if root is None or not ops or "tensor" not in str(ops[0].operands[-1].type):
        raise Untunable("it only copies memory")
    if root not in ops:
        raise Untunable(f"its root is {root.name}, which has no tiling space here")
    try:
        nests = [_read_op(op, ops) for op in ops]
        at = ops.index(root)
        if not nests[at].loops:
            raise Untunable("it has no loops")
        fields = {name: getattr(nests[at], name) for name in Op.model_fields}
        return Signature(**fields, before=tuple(nests[:at]), after=tuple(nests[at + 1 :]))
    except ValidationError as error:
        raise Untunable(f"it has no signature ({first_problem(error)})") from None


def _memory_spans(function: Operation) -> list[Operation]:
    spans = walk(function, SUBSPAN)
    return [span for span in spans if isinstance(span.result.type, ir.ShapedType)]


def _read_op(op: Operation, ops: list[Operation]) -> Op:
    if any(-1 in _shape(value) for value in op.operands):
        raise Untunable("its sizes are known only at run time, and no kernel computes it")
    if op.name in ("linalg.pack", "linalg.unpack"):
        return _read_packing(op, ops)
    if not op.regions:
        raise Untunable(f"it holds {op.name}, which has no tiling space here")
    maps = indexing_maps(op)
    first_output = len(op.operands) - len(op.results)
    operands = tuple(
        _read_operand(value, [str(result) for result in maps[i].results], i >= first_output, ops)
        for i, value in enumerate(op.operands)
    )
    sizes = {x.loop_of(d): size for x in operands for d, size in enumerate(x.shape)}
    written = {loop for x in operands if x.output for loop in x.loops}
    reductions = (
        {i for i, kind in enumerate(op.attributes["iterator_types"]) if "reduction" in str(kind)}
        if "iterator_types" in op.attributes
        else set(range(maps[0].n_dims)) - written
    )
    loops = tuple(
        Loop(size=sizes.get(i, 1), kind="reduction" if i in reductions else "parallel")
        for i in range(maps[0].n_dims)
    )
    kind = op.name.removeprefix("linalg.")
    body, yields = _read_body(op)
    return Op(
        kind=cast(OpKind, kind) if kind in get_args(OpKind) else "generic",
        loops=loops,
        operands=operands,
        body=body,
        yields=yields,
    )


def indexing_maps(op: Operation) -> list[Any]:
    from iree.compiler.dialects import linalg

    return [attribute.value for attribute in cast(Any, linalg).get_indexing_maps(op)]


def _read_packing(op: Operation, ops: list[Operation]) -> Op:
    """A pack loops over the outer dimensions of its result, an unpack over all of its result's."""
    source, target = op.operands[0], op.operands[1]
    rank = min(len(_shape(source)), len(_shape(target)))

    def operand(value: IrValue, output: bool) -> Operand:
        indices = [f"d{i}" if i < rank else "0" for i in range(len(_shape(value)))]
        return _read_operand(value, indices, output, ops)

    return Op(
        kind="pack" if op.name == "linalg.pack" else "unpack",
        loops=tuple(Loop(size=size) for size in _shape(target)[:rank]),
        operands=(operand(source, False), operand(target, True)),
        packing=Packing(
            dimensions=integers(op, "inner_dims_pos"),
            tiles=integers(op, "static_inner_tiles"),
            permutation=integers(op, "outer_dims_perm"),
        ),
    )


def _read_operand(
    value: IrValue, indices: list[str], output: bool, ops: list[Operation]
) -> Operand:
    source = maker(value)
    if source is not None and source in ops:
        origin = ops.index(source)
    elif made_by(value, "tensor.empty"):
        origin = "empty"
    else:
        origin = "constant" if _is_constant(source) else "input"
    return Operand(
        shape=_shape(value), type=_element(value), map=tuple(indices), origin=origin, output=output
    )


def _is_constant(op: Operation | None) -> bool:
    """Follows views and loads back to a literal or a binding."""
    while op is not None and op.name != SUBSPAN and len(op.operands):
        op = maker(op.operands[0])
    return op is not None and (op.name == "arith.constant" or holds_weights(op))


def holds_weights(span: Operation) -> bool:
    """IREE binds constants directly and read-only; all that changes by the call is indirect."""
    if "descriptor_flags" not in span.attributes:
        return False
    read_only = 1
    return span.attributes["descriptor_flags"].value == read_only


def _read_body(op: Operation) -> tuple[tuple[Step, ...], tuple[Argument, ...]]:
    *body, terminator = children(op)
    positions = {value: i for i, value in enumerate(block_of(op).arguments)}
    steps: list[Step] = []

    def arguments(values: list[IrValue]) -> tuple[Argument, ...]:
        return tuple(positions[v] if v in positions else _element(v) for v in values)

    for scalar in body:
        if not len(scalar.results) or scalar.name == "arith.constant":
            continue
        used, detail = list(scalar.operands), None
        if scalar.name == "tensor.extract":
            detail = _shape(used.pop(0))
        elif named := [name for name in ("dim", "predicate") if name in scalar.attributes]:
            detail = (scalar.attributes[named[0]].value,)
        result = scalar.results[0]
        positions.update(dict.fromkeys(scalar.results, len(op.operands) + len(steps)))
        steps.append(
            Step(op=scalar.name, type=_element(result), args=arguments(used), detail=detail)
        )
    return tuple(steps), arguments(list(terminator.operands))


def _shape(value: IrValue) -> tuple[int, ...]:
    if not isinstance(value.type, ir.ShapedType):
        return ()
    return tuple(max(size, -1) for size in value.type.shape)


def _element(value: IrValue) -> ElementType:
    name = str(value.type.element_type if isinstance(value.type, ir.ShapedType) else value.type)
    if name not in ELEMENT_TYPES:
        raise Untunable(f"it computes on {name}, whose results cannot be checked here")
    return name
