"""Has an embedding read its table from the panels of the matmul that shares it.

The module holds equal arrays once. The panels are those of the matmul's default scheme: under one
with another width the results are the same, and the module holds both layouts.
"""

from dataclasses import replace

from ...models.elements import ElementType
from ...models.kernels.matmul import Matmul
from ...models.kernels.processor import Processor
from ...models.kernels.program import MAX_STEPS, FusedProgram, FusedStep
from ...models.kernels.rows import Rows
from ..graph.layers import Graph, KernelCall, Layer
from ..graph.rewriting import with_bodies
from ..kernels.families import family_of
from ..kernels.matmul.layout import scale_bytes
from ..kernels.ranking import ranked

_LEAST_TABLE_BYTES = 2**16
_READS = ("lookup", "gather")
_STEPS_A_READ = 56


def share_tied_weights(graph: Graph, processor: Processor) -> Graph:
    products = {
        weights.ctypes.data: x
        for x in graph.walk()
        if isinstance(x, KernelCall) and isinstance(x.kernel, Matmul)
        if x.kernel.is_one_float_matrix or x.kernel.rounds_inputs
        if (weights := x.arrays["weights"]).nbytes >= _LEAST_TABLE_BYTES
    }

    def changed(layer: Layer) -> Layer:
        if not isinstance(layer, KernelCall):
            return with_bodies(layer, within)
        for name, table in layer.arrays.items() if isinstance(layer.kernel, Rows) else ():
            if product := products.get(table.ctypes.data):
                return _reading_panels(layer, name, product, processor)
        return layer

    def within(body: Graph) -> Graph:
        return replace(body, layers=tuple(map(changed, body.layers)))

    return within(graph)


def _reading_panels(
    call: KernelCall, name: str, multiplying: KernelCall, processor: Processor
) -> KernelCall:
    """The call as it was, unless its table has a row for each column of the weights, and is only
    looked up."""
    product, weights = multiplying.kernel, multiplying.arrays["weights"]
    assert isinstance(call.kernel, Rows) and isinstance(product, Matmul)
    program, table, scheme = call.kernel.program, call.arrays[name], ranked(product, processor)[0]
    operand = int(name.removeprefix("fused"))
    turned = weights if product.rounds_inputs else weights.reshape(product.fixed_depth, -1).T
    is_same = turned.ctypes.data == table.ctypes.data and turned.nbytes == table.nbytes
    is_dense = turned.flags.c_contiguous and table.flags.c_contiguous
    reads = [
        x.op
        for x in program.steps
        if x.number == operand and x.op.startswith(("read", "overall", *_READS))
    ]
    has_room = len(program.steps) + _STEPS_A_READ * len(reads) <= MAX_STEPS
    is_alike = turned.itemsize == table.itemsize and (
        product.rounds_inputs or turned.dtype == table.dtype
    )
    suits = scheme.variant in ("direct", "winograd-inner") and is_alike and set(reads) <= {*_READS}
    if not (is_same and is_dense and has_room and suits):
        return call
    panels = family_of(product).pack(multiplying.arrays, product, scheme, processor)["weights"]
    program = _PanelReader(product, scheme.tile_columns).rewritten(program, operand)
    operands = list(program.operands)
    operands[operand] = operands[operand].model_copy(update={"elements": panels.size})
    kernel = Rows(program=FusedProgram.model_validate(program.to_json() | {"operands": operands}))
    return replace(call, kernel=kernel, arrays=call.arrays | {name: panels})


class _PanelReader:
    """Writes a program anew, with each read of the table as one of the panels."""

    def __init__(self, product: Matmul, width: int) -> None:
        self._product, self._width, self._steps = product, width, list[FusedStep]()

    def rewritten(self, program: FusedProgram, operand: int) -> FusedProgram:
        moved: list[int] = []
        for step in program.steps:
            args = tuple(moved[x] for x in step.args)
            if step.op in _READS and step.number == operand:
                [offset] = args
                if step.op == "lookup":
                    along = self._add("position", number=len(program.loops) - 1)
                    offset = self._add("arith.addi", offset, along)
                (self._two_codes if self._product.rounds_inputs else self._float)(step, offset)
            else:
                self._steps.append(step.model_copy(update={"args": args}))
            moved.append(len(self._steps) - 1)
        results = tuple(moved[x] for x in program.results)
        return program.model_copy(update={"steps": tuple(self._steps), "results": results})

    def _float(self, read: FusedStep, offset: int) -> int:
        """From [row, depth] to [panel, depth, row in the panel]."""
        row, place = self._divided(offset, depth := self._product.fixed_depth)
        panel, lane = self._divided(row, self._width)
        at = self._joined(self._joined(panel, depth, place), self._width, lane)
        return self._add("gather", at, number=read.number, type=read.type)

    def _two_codes(self, read: FusedStep, offset: int) -> int:
        """A byte of the table, from the halves of two in the layout that `rounded.py` gives."""
        product, width, add = self._product, self._width, self._add
        blocks, code_bytes = product.fixed_depth // product.weight_block, product.weight_block // 2
        number, within = self._divided(offset, code_bytes)
        (row, block), (word, byte) = self._divided(number, blocks), self._divided(within, 4)
        (panel, lane), (half, pair) = self._divided(row, width), self._divided(byte, 2)
        place = self._joined(self._joined(word, width, lane), 4, add("arith.addi", pair, pair))
        block_bytes = (code_bytes + scale_bytes(product)) * width
        first = self._joined(self._joined(panel, blocks, block), block_bytes, place)
        shift = add("arith.trunci", add("arith.muli", half, add("literal", number=4)), type="i8")
        mask, four = (add("literal", number=x, type="i8") for x in (15, 4))
        low, high = (
            add("arith.andi", add("arith.shrui", stored, shift, type="i8"), mask, type="i8")
            for at in (first, add("arith.addi", first, add("literal", number=1)))
            for stored in [add("gather", at, number=read.number, type="i8")]
        )
        return add("arith.ori", low, add("arith.shli", high, four, type="i8"), type="i8")

    def _add(self, op: str, *args: int, number: int = 0, type: ElementType = "i64") -> int:
        self._steps.append(FusedStep(op=op, type=type, args=args, number=number))
        return len(self._steps) - 1

    def _divided(self, x: int, by: int) -> tuple[int, int]:
        divisor = self._add("literal", number=by)
        return self._add("arith.divui", x, divisor), self._add("arith.remui", x, divisor)

    def _joined(self, outer: int, size: int, inner: int) -> int:
        scaled = self._add("arith.muli", outer, self._add("literal", number=size))
        return self._add("arith.addi", scaled, inner)
