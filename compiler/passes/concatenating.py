"""Has kernels write straight into their parts of a concatenation, which then takes no pass.

The first such kernel allocates the whole, and each of the others writes into what the last gave. A
part that other layers read too, or that no such kernel gives, is copied by a kernel of its own.
"""

from dataclasses import replace
from math import prod

from ...models.elements import width
from ...models.kernels.concatenation import Concatenation
from ...models.kernels.description import RESULT_PROGRAM
from ...models.kernels.program import FusedOperand, FusedProgram, FusedStep, ResultPart, RunTimeSize
from ...models.kernels.rows import Rows
from ..graph.layers import Graph, KernelCall, Layer
from ..graph.rewriting import with_bodies
from ..graph.sizes import symbols_of
from ..graph.values import Value
from .cache_pairs import Makers

_LEAST_PART_BYTES = 64
"""Narrower parts share their cache lines, so each kernel would go through the whole result."""


def write_into_concatenations(graph: Graph) -> Graph:
    """The reshapes of the old parts are left for `prune`."""
    graph = replace(
        graph, layers=tuple(with_bodies(x, write_into_concatenations) for x in graph.layers)
    )
    makers, replaced = Makers(graph), dict[Layer, list[Layer]]()
    positions = {layer: i for i, layer in enumerate(graph.layers)}
    uses = makers.uses(graph)
    for concat in graph.layers:
        if isinstance(concat, KernelCall) and (parts := _fixed_parts(concat)):
            writers = {
                part: writer
                for part, value in parts.items()
                if uses[source := makers.unshaped(value)] == 1
                if isinstance(maker := makers.of.get(source), KernelCall) and maker in positions
                if maker not in replaced and (writer := _writing_part(maker, concat, *part))
            }
            if 2 * sum(columns for _, columns in writers) >= sum(columns for _, columns in parts):
                order = sorted(writers.values(), key=lambda pair: positions[pair[0]])
                copies = [
                    _copy(concat, x, *part) for part, x in parts.items() if part not in writers
                ]
                replaced |= _chained(concat, [*order, *((concat, x) for x in copies)])
    layers = (x for layer in graph.layers for x in replaced.get(layer, [layer]))
    return replace(graph, layers=tuple(layers))


def _fixed_parts(call: KernelCall) -> dict[tuple[int, int], Value]:
    """A concatenation's operands, by their first columns and their widths."""
    kernel, parts, start = call.kernel, dict[tuple[int, int], Value](), 0
    if not isinstance(kernel, Concatenation) or kernel.type == "i1":
        return {}
    for name, tensor in kernel.tensors.items():
        if not isinstance(columns := tensor.extents[1], int) or name not in dict(call.operands):
            return {}
        if columns * width(kernel.type) < _LEAST_PART_BYTES:
            return {}
        parts[start, columns] = dict(call.operands)[name]
        start += columns
    return parts if start == kernel.total else {}


def _writing_part(
    call: KernelCall, concat: KernelCall, start: int, columns: int
) -> tuple[KernelCall, KernelCall] | None:
    """The call, and what it becomes. Its rows must provably be those of the concatenation."""
    kernel, whole = call.kernel, concat.kernel
    assert isinstance(whole, Concatenation) and isinstance(whole.total, int)
    program = kernel.programs.get(RESULT_PROGRAM)
    if not program or list(map(program.is_vector, program.results)) != [True]:
        return None
    if symbols_of(*concat.result.shape) - symbols_of(*call.sizes):
        return None
    for loop in range(len(program.loops)):
        inner = [x if isinstance(x, int) else 0 for x in program.loops[loop:]]
        rows = call.size_of(*program.loops[:loop])
        if prod(inner) == columns and rows * whole.total == concat.result.count:
            part = ResultPart(loop=loop, start=start, total=whole.total)
            field = "program" if isinstance(kernel, Rows) else "epilogue"
            placed = kernel.model_copy(update={field: program.model_copy(update={"part": part})})
            return call, replace(call, kernel=placed)
    return None


def _copy(concat: KernelCall, value: Value, start: int, columns: int) -> KernelCall:
    whole = concat.kernel
    assert isinstance(whole, Concatenation) and isinstance(whole.total, int)
    rows = (
        whole.rows
        if isinstance(whole.rows, int)
        else RunTimeSize(argument=0, typical=whole.rows.typical)
    )
    program = FusedProgram(
        loops=(rows, columns),
        operands=(FusedOperand(type=whole.type, layout=(0, 1), constant=value.data is not None),),
        steps=(FusedStep(op="read", type=whole.type),),
        results=(0,),
        part=ResultPart(loop=1, start=start, total=whole.total),
    )
    operands, sizes = ((f"{RESULT_PROGRAM}0", value),), (concat.size_of(whole.rows),)
    return KernelCall(concat.name, (), Rows(program=program), operands, sizes)


def _chained(
    concat: KernelCall, writers: list[tuple[KernelCall, KernelCall]]
) -> dict[Layer, list[Layer]]:
    """From each old layer to the writers in its place. The last gives the whole's result."""
    replaced: dict[Layer, list[Layer]] = {concat: []}
    into = None
    for old, new in writers:
        count = new.size_of(*new.kernel.results[0].extents)
        result = concat.result if new is writers[-1][1] else Value(concat.result.type, (count,))
        replaced.setdefault(old, []).append(replace(new, results=(result,), into=into))
        into = result
    return replaced
