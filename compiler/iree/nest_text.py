"""Writes the layers that no kernel computes as linalg, from which IREE makes its own dispatches."""

from collections.abc import Callable
from typing import Protocol

from ..graph.elements import signless
from ..graph.layers import Concat, Nest, Pad, loop_steps
from ..graph.sizes import Shape, is_fixed
from ..graph.values import Scalar, Value
from . import linalg
from .builder import MlirBuilder, MlirValue
from .named_ops import NamedOp, named_op
from .scalar_text import write_scalar
from .size_text import SizeWriter


class Surroundings(Protocol):
    text: MlirBuilder
    sizes: SizeWriter

    def stored(self, value: Value) -> MlirValue: ...

    def shaped(self, value: Value) -> MlirValue: ...

    def typed(self, shape: Shape, element: str) -> MlirValue: ...

    def on_host(self, scalar: Scalar) -> str: ...


def write_nest(around: Surroundings, nest: Nest) -> MlirValue:
    element = signless(nest.result.type)
    if nest.combiner is None or nest.start is None:
        return _generic(around, nest, nest.body, _empty(around, nest.result.shape, element))
    if any(part.op in ("read", "loop") for part in nest.start.parts):
        starts = write_nest(around, Nest(nest.name, nest.results, nest.start))
    elif named := named_op(nest):
        return _named(around, named, _filled(around, named.shape, element, nest.start))
    else:
        starts = _filled(around, nest.result.shape, element, nest.start)
    total = Scalar("total", nest.body.type)
    return _generic(around, nest, Scalar(nest.combiner, total.type, (total, nest.body)), starts)


def write_concat(around: Surroundings, concat: Concat) -> MlirValue:
    like = around.typed(concat.result.shape, signless(concat.result.type))
    return around.text.concatenate(list(map(around.shaped, concat.parts)), concat.axis, like)


def write_pad(around: Surroundings, pad: Pad) -> MlirValue:
    text, source = around.text, around.shaped(pad.source)
    like = around.typed(pad.result.shape, source.element)
    sides = zip(pad.result.shape, pad.source.shape, pad.before, strict=True)
    after = [whole - own - before for whole, own, before in sides]

    def listed(shape: Shape) -> str:
        return f"[{', '.join(str(n) if is_fixed(n) else around.sizes.index(n) for n in shape)}]"

    # IREE moves a change of layout through a `tensor.pad`, but only if its sizes are fixed.
    if set(pad.spacing) == {1} and is_fixed(*pad.result.shape, *pad.before, *after):
        positions = ", ".join(f"{text.new_name()}: index" for _ in after)
        fill = f"tensor.yield {around.on_host(pad.fill)} : {source.element}"
        amounts = f"low{listed(pad.before)} high{listed(tuple(after))}"
        op = f"tensor.pad {source.name} {amounts} {{\n^bb0({positions}):\n{fill}\n}}"
        return text.emit(like.shape, like.element, f"{op} : {source.type} to $type", like.dims)
    filled = _filled(around, pad.result.shape, source.element, pad.fill)
    place = " ".join(map(listed, (pad.before, pad.source.shape, pad.spacing)))
    insertion = (
        f"tensor.insert_slice {source.name} into {filled.name}{place} : {source.type} into $type"
    )
    return text.emit(like.shape, like.element, insertion, like.dims)


def _empty(around: Surroundings, shape: Shape, element: str) -> MlirValue:
    like = around.typed(shape, element)
    return around.text.empty(like.shape, element, like.dims)


def _filled(around: Surroundings, shape: Shape, element: str, fill: Scalar) -> MlirValue:
    number = MlirValue.number(around.on_host(fill), element)
    return around.text.named("linalg.fill", [number], _empty(around, shape, element))


def _named(around: Surroundings, op: NamedOp, out: MlirValue) -> MlirValue:
    operands = [
        around.text.reshape(around.stored(value), around.typed(shape, out.element))
        for value, shape in op.operands
    ]
    window = [] if op.window is None else [_empty(around, op.window, out.element)]
    return around.text.named(op.text, [*operands, *window], out)


def _generic(around: Surroundings, nest: Nest, body: Scalar, out: MlirValue) -> MlirValue:
    text, loops = around.text, [f"d{i}" for i in range(len(nest.loops))]
    maps = {read: found for read in nest.reads if (found := _map(nest, read)) is not None}
    operands = [(around.shaped(read.detail), dims) for read, dims in maps.items()]
    tables = {x.detail: around.shaped(x.detail) for x in nest.reads if x not in maps}
    given = {x: around.on_host(x) for x in body.parts if x.op == "size"}
    # Linalg takes a loop's size from an operand that runs over it plainly.
    told = {dim for _, dims in operands for dim in dims}
    if untold := [i for i in range(nest.result.rank, len(loops)) if loops[i] not in told]:
        sized = _empty(around, tuple(nest.loops[i] for i in untold), out.element)
        operands.append((sized, [loops[i] for i in untold]))
    arguments = [
        MlirValue.number(text.new_name(), x.element) for x in (*(x for x, _ in operands), out)
    ]
    given |= {read: argument.name for read, argument in zip(maps, arguments, strict=False)}

    def leaf(part: Scalar, name_of: Callable[[Scalar], str]) -> str:
        if part in given or part.op == "total":
            return given.get(part, arguments[-1].name)
        if part.op == "loop":
            position = text.index(f"linalg.index {part.detail} : index")
            return text.index(f"arith.index_cast {position} : index to i64")
        at = [text.index(f"arith.index_cast {name_of(x)} : i64 to index") for x in part.args]
        table = tables[part.detail]
        return text.index(f"tensor.extract {table.name}[{', '.join(at)}] : {table.type}")

    with text.nested() as steps:
        yielded = MlirValue.number(write_scalar(text, body, leaf), out.element)
    rank = nest.result.rank
    generic = linalg.generic(
        linalg.indexing_maps(loops, [*(dims for _, dims in operands), loops[:rank]]),
        ["parallel"] * rank + ["reduction"] * len(nest.reduced),
        [x for x, _ in operands],
        [out],
        linalg.block(arguments, "\n".join(steps), [yielded]),
    )
    return text.emit(out.shape, out.element, generic, out.dims)


def _map(nest: Nest, read: Scalar) -> list[str] | None:
    """A read's indexing map, if it is plain or a filter's. An axis of 1 takes a loop of 1."""
    spare = [i for i, size in enumerate(nest.loops) if size == 1]
    dims: list[str] = []
    for position, size in zip(read.args, read.detail.shape, strict=True):
        steps = loop_steps(position)
        is_plain = position.op == "loop" and nest.loops[position.loop] == size
        is_window = nest.combiner is not None and position.op != "loop" and bool(steps)
        if size == 1:
            dims.append(f"d{spare.pop(0)}" if spare else "0")
        elif steps and (is_plain or is_window):
            dims.append(" + ".join(f"d{i}" if n == 1 else f"d{i} * {n}" for i, n in steps.items()))
        else:
            return None
    return dims if len(set(dims) - {"0"}) == len([x for x in dims if x != "0"]) else None
