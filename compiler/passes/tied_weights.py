"""Has an embedding read its table from the panels of the matmul that shares it.

The module holds equal arrays once. The panels are those of the matmul's default scheme: under one
with another width the results are the same, and the module holds both layouts.
"""

from dataclasses import replace

from ...models.kernels.matmul import Matmul
from ...models.kernels.processor import Processor
from ...models.kernels.program import MAX_STEPS, FusedProgram, FusedStep
from ...models.kernels.rows import Rows
from ..graph.elements import Array
from ..graph.layers import Graph, KernelCall, Layer
from ..graph.rewriting import with_bodies
from ..kernels.families import family_of
from ..kernels.ranking import ranked

_LEAST_TABLE_BYTES = 2**16
_READS = ("lookup", "gather")
_STEPS_A_READ = 16


def share_tied_weights(graph: Graph, processor: Processor) -> Graph:
    products = {
        weights.ctypes.data: (x.kernel, weights)
        for x in graph.walk()
        if isinstance(x, KernelCall) and isinstance(x.kernel, Matmul)
        if x.kernel.is_one_float_matrix
        if (weights := x.arrays["weights"]).nbytes >= _LEAST_TABLE_BYTES
    }

    def changed(layer: Layer) -> Layer:
        if not isinstance(layer, KernelCall):
            return with_bodies(layer, within)
        for name, table in layer.arrays.items() if isinstance(layer.kernel, Rows) else ():
            if product := products.get(table.ctypes.data):
                return _reading_panels(layer, name, *product, processor)
        return layer

    def within(body: Graph) -> Graph:
        return replace(body, layers=tuple(map(changed, body.layers)))

    return within(graph)


def _reading_panels(
    call: KernelCall, name: str, product: Matmul, weights: Array, processor: Processor
) -> KernelCall:
    """The call as it was, unless its table is the transpose of the weights, and only looked up."""
    assert isinstance(call.kernel, Rows)
    program, table, scheme = call.kernel.program, call.arrays[name], ranked(product, processor)[0]
    operand, turned = int(name.removeprefix("fused")), weights.reshape(product.fixed_depth, -1).T
    is_same = turned.ctypes.data == table.ctypes.data and turned.nbytes == table.nbytes
    is_dense = turned.flags.c_contiguous and table.flags.c_contiguous
    reads = [
        x.op
        for x in program.steps
        if x.number == operand and x.op.startswith(("read", "overall", *_READS))
    ]
    has_room = len(program.steps) + _STEPS_A_READ * len(reads) <= MAX_STEPS
    suits = scheme.variant == "direct" and turned.dtype == table.dtype and set(reads) <= {*_READS}
    if not (is_same and is_dense and has_room and suits):
        return call
    panels = family_of(product).pack({"weights": weights}, product, scheme, processor)["weights"]
    program = _with_offsets_in_panels(program, operand, product.fixed_depth, scheme.tile_columns)
    operands = list(program.operands)
    operands[operand] = operands[operand].model_copy(update={"elements": panels.size})
    kernel = Rows(program=FusedProgram.model_validate(program.to_json() | {"operands": operands}))
    return replace(call, kernel=kernel, arrays=call.arrays | {name: panels})


def _with_offsets_in_panels(
    program: FusedProgram, operand: int, depth: int, width: int
) -> FusedProgram:
    """From [row, depth] to [panel, depth, row in the panel]."""
    steps, moved = list[FusedStep](), list[int]()

    def add(op: str, *args: int, number: int = 0) -> int:
        steps.append(FusedStep(op=op, type="i64", args=args, number=number))
        return len(steps) - 1

    def divided(x: int, by: int) -> tuple[int, int]:
        divisor = add("literal", number=by)
        return add("arith.divui", x, divisor), add("arith.remui", x, divisor)

    def joined(outer: int, size: int, inner: int) -> int:
        return add("arith.addi", add("arith.muli", outer, add("literal", number=size)), inner)

    for step in program.steps:
        changes: dict[str, object] = {"args": (args := tuple(moved[x] for x in step.args))}
        if step.op in _READS and step.number == operand:
            [offset] = args
            if step.op == "lookup":
                offset = add("arith.addi", offset, add("position", number=len(program.loops) - 1))
            row, place = divided(offset, depth)
            panel, lane = divided(row, width)
            changes = {"op": "gather", "args": (joined(joined(panel, depth, place), width, lane),)}
        steps.append(step.model_copy(update=changes))
        moved.append(len(steps) - 1)
    results = tuple(moved[x] for x in program.results)
    return program.model_copy(update={"steps": tuple(steps), "results": results})
