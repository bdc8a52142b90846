"""Writes the layers that no kernel computes as linalg, from which IREE makes its own dispatches."""

from collections.abc import Callable
from typing import Protocol

from ..graph.elements import signless
from ..graph.layers import Concat, Nest, Pad, loop_steps
from ..graph.sizes import Shape, is_fixed
from ..graph.values import Scalar, Value
from . import linalg
from .builder import Builder, Tensor
from .size_text import SizeWriter, write_scalar


class Surroundings(Protocol):
    text: Builder
    sizes: SizeWriter

    def shaped(self, value: Value) -> Tensor: ...

    def typed(self, shape: Shape, element: str) -> Tensor: ...

    def on_host(self, scalar: Scalar) -> str: ...


def write_nest(around: Surroundings, nest: Nest) -> Tensor:
    result = around.typed(nest.result.shape, signless(nest.result.type))
    out = around.text.empty(result.shape, result.element, result.dims)
    if nest.combiner is None or nest.start is None:
        return _generic(around, nest, nest.body, out)
    if all(part.op not in ("read", "loop") for part in nest.start.parts):
        start = Tensor.number(around.on_host(nest.start), out.element)
        out = around.text.emit(
            out.shape, out.element, linalg.named("linalg.fill", [start], [out]), out.dims
        )
    else:
        out = _generic(around, Nest(nest.name, nest.results, nest.start), nest.start, out)
    total = Scalar("total", nest.body.type)
    return _generic(around, nest, Scalar(nest.combiner, total.type, (total, nest.body)), out)


def write_concat(around: Surroundings, concat: Concat) -> Tensor:
    like = around.typed(concat.result.shape, signless(concat.result.type))
    return around.text.concatenate(list(map(around.shaped, concat.parts)), concat.axis, like)


def write_pad(around: Surroundings, pad: Pad) -> Tensor:
    text, source = around.text, around.shaped(pad.source)
    like = around.typed(pad.result.shape, source.element)
    fill = Tensor.number(around.on_host(pad.fill), source.element)
    empty = text.empty(like.shape, like.element, like.dims)
    filled = text.emit(
        like.shape, like.element, linalg.named("linalg.fill", [fill], [empty]), like.dims
    )

    def listed(shape: Shape) -> str:
        return f"[{', '.join(str(n) if is_fixed(n) else around.sizes.index(n) for n in shape)}]"

    place = " ".join(map(listed, (pad.before, pad.source.shape, pad.spacing)))
    insertion = (
        f"tensor.insert_slice {source.name} into {filled.name}{place} : {source.type} into $type"
    )
    return text.emit(like.shape, like.element, insertion, like.dims)


def _generic(around: Surroundings, nest: Nest, body: Scalar, out: Tensor) -> Tensor:
    text, loops = around.text, [f"d{i}" for i in range(len(nest.loops))]
    maps = {read: found for read in nest.reads if (found := _map(nest, read)) is not None}
    operands = [(around.shaped(read.detail), dims) for read, dims in maps.items()]
    tables = {x.detail: around.shaped(x.detail) for x in nest.reads if x not in maps}
    given = {x: around.on_host(x) for x in body.parts if x.op == "size"}
    # Linalg takes a loop's size from an operand that runs over it plainly.
    told = {dim for _, dims in operands for dim in dims}
    if untold := [i for i in range(nest.result.rank, len(loops)) if loops[i] not in told]:
        sized = around.typed(tuple(nest.loops[i] for i in untold), out.element)
        operands.append(
            (text.empty(sized.shape, sized.element, sized.dims), [loops[i] for i in untold])
        )
    arguments = [
        Tensor.number(text.new_name(), x.element) for x in (*(x for x, _ in operands), out)
    ]
    given |= {read: argument.name for read, argument in zip(maps, arguments, strict=False)}

    def leaf(part: Scalar, name_of: Callable[[Scalar], str]) -> str:
        if part in given or part.op == "total":
            return given.get(part, arguments[-1].name)
        if part.op == "loop":
            return text.index(
                f"arith.index_cast {text.index(f'linalg.index {part.detail} : index')} : index to i64"
            )
        at = [text.index(f"arith.index_cast {name_of(x)} : i64 to index") for x in part.args]
        table = tables[part.detail]
        return text.index(f"tensor.extract {table.name}[{', '.join(at)}] : {table.type}")

    with text.nested() as steps:
        yielded = Tensor.number(write_scalar(text, body, leaf), out.element)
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
        is_plain = position.op == "loop" and nest.loops[position.detail] == size
        is_window = nest.combiner is not None and position.op != "loop" and bool(steps)
        if size == 1:
            dims.append(f"d{spare.pop(0)}" if spare else "0")
        elif steps and (is_plain or is_window):
            dims.append(" + ".join(f"d{i}" if n == 1 else f"d{i} * {n}" for i, n in steps.items()))
        else:
            return None
    return dims if len(set(dims) - {"0"}) == len([x for x in dims if x != "0"]) else None
