"""What the processor does to compute a dispatch with a given vector tile, as counts of events.

`constants.json` holds the cycles that each event costs.
"""

from collections import defaultdict
from collections.abc import Iterator
from math import log2, prod

from ..elements import ElementType, is_float, width
from ..fusion import Links, linked_ops
from ..scheme import ceil_div
from ..signature import Op, Operand, Signature, Step
from ..values import memoized
from .hardware import CpuHardware

Tile = tuple[int, ...]
Loops = tuple[int, ...]
Events = dict[str, float]

FMA_LATENCY = 4
LOADS_A_CYCLE = 2
_DIVISIONS = ("arith.divf", "math.sqrt", "math.rsqrt", "arith.divsi", "arith.divui", "arith.remsi")
_CHEAP_MATH = ("math.fma", "math.absf", "math.floor", "math.ceil", "math.roundeven", "math.fpowi")
_INNER_TILE = 16


@memoized(65536)
def dispatch_events(
    signature: Signature,
    hardware: CpuHardware,
    vector: Tile,
    fused: Tile | None = None,
    masked: Loops = (),
    uneven: Loops = (),
) -> Events:
    """All tiles of a `masked` loop, and the last of an `uneven` one, learn their length late."""
    events = defaultdict[str, float](float)
    for op, link in linked_ops(signature):
        if not op.loops or op.kind == "fill":
            continue
        tile = vector if op is signature else _follow(signature, op, link, fused or vector)
        own = [tuple(i for i, along in enumerate(link) if along in xs) for xs in (masked, uneven)]
        for part, dynamic, times in _parts(op, tile, *own):
            for event, count in _tile_events(op, hardware, part, dynamic):
                events[event] += count * times
        if fused and op in signature.after:
            # The results wait on the stack for their turn.
            events["spill"] += op.iterations * 4 // hardware.vector_bytes
    return dict(events)


def _follow(signature: Signature, op: Op, link: Links, vector: Tile) -> Tile:
    inner = max([_INNER_TILE, *(vector[loop] for loop in signature.reductions)])
    own = [min(inner, op.sizes[-1]) if loop == len(link) - 1 else 1 for loop in range(len(link))]
    return tuple(
        own[loop] if along is None else max(1, vector[along]) for loop, along in enumerate(link)
    )


def _parts(op: Op, tile: Tile, masked: Loops, uneven: Loops) -> list[tuple[Tile, list[int], int]]:
    """The distinct tiles that get compiled: sizes, loops of run-time length, and how often it runs.

    Peeling compiles a remainder as a tile of its own, but peels nothing inside that remainder.
    """
    parts: list[tuple[Tile, list[int], int, bool]] = [((), [], 1, False)]
    for loop, (size, step) in enumerate(zip(op.sizes, tile, strict=True)):
        outer, parts = parts, []
        full, rest = divmod(size, step)
        for sizes, dynamic, times, peeled in outer:
            if loop in masked or (peeled and rest):
                parts.append(
                    ((*sizes, step), [*dynamic, loop], times * ceil_div(size, step), peeled)
                )
                continue
            parts += [((*sizes, step), dynamic, times * full, peeled)] * bool(full)
            if loop in uneven:
                parts.append(((*sizes, step), [*dynamic, loop], times, True))
            elif rest:
                parts.append(((*sizes, rest), dynamic, times, True))
    return [part[:3] for part in parts]


def _tile_events(
    op: Op, hardware: CpuHardware, tile: Tile, dynamic: list[int]
) -> Iterator[tuple[str, float]]:
    shape = _Shape(op, hardware, tile)
    yield "loop", 1
    if dynamic and not _can_mask(shape, dynamic):
        yield "scalar", prod(tile) * max(1, len(op.body)) / 2
        return
    loads = 0.0
    for operand in op.inputs:
        if operand.in_memory and (operand.loops - set(op.windows) or op.is_contraction):
            loads += shape.loads(operand)
            yield from shape.rearranging(operand)
    stores = shape.vectors(op.result.type) / shape.steps_a_result
    yield "load", loads
    yield "store", stores
    yield from shape.rearranging(op.result) if not op.reductions else ()
    yield from _multiply_adds(shape, loads) if op.is_contraction else _scalar_steps(shape)
    if shape.columns > shape.lanes and shape.columns & (shape.columns - 1):
        # LLVM cannot split such a vector into registers, and keeps it as scalars.
        yield "odd_width" if op.reductions else "odd_width_once", shape.rows * shape.columns
    if dynamic:
        # Only AVX-512 has mask registers; elsewhere a mask takes a vector register and a blend.
        kind = "mask" if hardware.vector_bytes == 64 else "blend"
        yield f"{kind}_load", loads
        yield f"{kind}_result", shape.vectors(op.result.type) * (1 + shape.rows / 8)
        yield (
            "mask_gather",
            sum(n for x in op.operands for e, n in shape.rearranging(x) if e == "gather"),
        )


def _can_mask(shape: "_Shape", dynamic: list[int]) -> bool:
    """Of all sliding windows, IREE masks only the channels of a depthwise convolution."""
    op = shape.op
    depthwise = op.is_contraction and all(shape.lane in operand.loops for operand in op.inputs)
    return shape.hardware.can_mask and (not op.windows or (depthwise and dynamic == [shape.lane]))


def _multiply_adds(shape: "_Shape", loads: float) -> Iterator[tuple[str, float]]:
    op, hardware = shape.op, shape.hardware
    accumulators = shape.vectors(op.result.type)
    operations = accumulators * shape.depth * shape.issue_cycles(op.result.type)
    # The slowest of the multipliers, the load ports, and the wait for each sum's last result.
    yield "multiply_add", max(operations, loads / LOADS_A_CYCLE, FMA_LATENCY * shape.depth)
    yield (
        "few_sums",
        operations * FMA_LATENCY / accumulators / shape.issue_cycles(op.result.type) / 8,
    )
    if not is_float(op.result.type):
        yield "integer_multiply", operations
    elif width(op.result.type) < 4:
        yield "half_precision", operations
    for operand in op.inputs:
        if width(operand.type) < width(op.result.type):
            broadcast = shape.lane not in operand.loops
            rows = shape.loads(operand) / (shape.depth if broadcast else 1)
            yield "widen_row" if broadcast else "widen", rows
            yield "widen_broadcast", shape.loads(operand) * broadcast
    live = accumulators + min(shape.rows, accumulators / shape.rows) + 1
    yield "spill", max(0, live - hardware.registers) * shape.depth
    # LLVM loads early when the reduction is unrolled, and runs out of registers sooner.
    yield "crowding", max(0, live + shape.rows - hardware.registers) * (shape.depth - 1)


def _scalar_steps(shape: "_Shape") -> Iterator[tuple[str, float]]:
    op = shape.op
    work = shape.depth * shape.rows * shape.columns
    along_reduction = shape.depth > 1 and not op.windows
    for step in op.body:
        widest = max((step.type, *map(op.type_of, step.args)), key=width)
        cycles = shape.vectors(widest) * shape.depth * shape.issue_cycles(widest)
        if along_reduction:
            cycles = shape.rows * shape.columns * shape.contiguous_cycles(widest, shape.depth)
        yield _kind(step), work if step.op == "tensor.extract" else cycles
    special = sum(_kind(step) == "special_op" for step in op.body)
    widest = max(op.body or [op.result], key=lambda value: width(value.type)).type
    vectors = shape.vectors(widest) * shape.depth if not along_reduction else work / shape.lanes
    live = vectors * (_live_values(op, widest) + special)
    yield "step_spill", max(0, live - shape.hardware.registers)
    # A lone vector leaves the pipes idle while each step waits for the one before.
    yield "step_wait", (len(op.body) + 10 * special) / max(1, vectors)
    if not op.reductions:
        return
    if along_reduction and op.body and op.body[-1].op in ("arith.addf", "arith.mulf"):
        # Floats are summed in order, so the lanes run across rows, one column at a time.
        across = shape.rows * shape.columns
        yield "ordered_sum", max(shape.depth * FMA_LATENCY, work / 2 / min(across, 4))
    elif along_reduction:
        yield "horizontal", shape.rows * shape.columns * log2(min(shape.depth, shape.lanes))
    else:
        yield "running_total", max(0, FMA_LATENCY * shape.depth - vectors)
    if along_reduction and any(
        x.strides.get(shape.lane) == 1 for x in op.inputs if len(x.loops) > 1
    ):
        yield "transpose", work


@memoized(4096)
def _live_values(op: Op, widest: ElementType) -> float:
    """The most computed values that wait for a later step, counted by their width."""
    last_use = {arg: at for at, step in enumerate(op.body) for arg in step.args}
    waiting = (
        sum(
            width(step.type)
            for made, step in enumerate(op.body[: at + 1])
            if last_use.get(len(op.operands) + made, 0) > at
        )
        for at in range(len(op.body))
    )
    return max([1, *(size / width(widest) for size in waiting)])


def _kind(step: Step) -> str:
    if step.op == "tensor.extract":
        return "gather"
    if step.op in _DIVISIONS:
        return "division"
    return (
        "special_op"
        if step.op.startswith(("math.", "tosa.")) and step.op not in _CHEAP_MATH
        else "simple_op"
    )


class _Shape:
    """A tile as registers see it: rows of vectors, some steps of the reduction deep."""

    def __init__(self, op: Op, hardware: CpuHardware, tile: Tile) -> None:
        self.op, self.hardware, self.tile = op, hardware, tile
        unrolled = [loop for loop in op.parallel if tile[loop] > 1]
        self.lane = unrolled[-1] if unrolled else -1
        self.columns = tile[self.lane] if unrolled else 1
        self.rows = prod(tile[loop] for loop in unrolled[:-1])
        self.depth = prod(tile[loop] for loop in op.reductions)
        self.lanes = hardware.vector_bytes // _computed_width(op.result.type)
        self.steps_a_result = prod(op.sizes[loop] for loop in op.reductions) / self.depth

    def vectors(self, element: ElementType) -> int:
        return self.rows * ceil_div(
            self.columns * _computed_width(element), self.hardware.vector_bytes
        )

    def issue_cycles(self, element: ElementType, count: int | None = None) -> float:
        """A processor that splits wide vectors in two runs narrow ones at twice the rate."""
        hardware = self.hardware
        filled = min(1, (count or self.columns) * _computed_width(element) / hardware.vector_bytes)
        return max(filled / hardware.vector_pipes, 1 / max(2, hardware.vector_pipes))

    def contiguous_cycles(self, element: ElementType, count: int) -> float:
        vectors = ceil_div(count * _computed_width(element), self.hardware.vector_bytes)
        return vectors * self.issue_cycles(element, count)

    def loads(self, operand: Operand) -> float:
        elements = prod(self.tile[loop] for loop in operand.loops)
        along = self.lane if operand.strides.get(self.lane) == 1 else self._contiguous_loop(operand)
        if along is None or (self.op.is_contraction and self.lane not in operand.loops):
            return elements
        run = self.tile[along]
        return elements / run * ceil_div(run * width(operand.type), self.hardware.vector_bytes)

    def rearranging(self, operand: Operand) -> Iterator[tuple[str, float]]:
        """What it takes to bring an operand's elements into the lanes of the result."""
        if operand.strides.get(self.lane, 1) == 1:
            return
        elements = prod(self.tile[loop] for loop in operand.loops)
        along = self._contiguous_loop(operand)
        run = self.tile[along] if along is not None else 1
        if run == 1:
            yield "gather", elements
        elif self.op.reductions and not self.op.is_contraction:
            yield "row_transpose", elements / min(self.columns, run, 8) ** 0.5
        elif run == self.columns and run in (8, 16) and run <= self.lanes:
            # IREE has shuffle sequences of its own for these squares.
            yield "square_transpose", elements * log2(run) / run
        else:
            yield "transpose", elements / min(self.columns, run, self.lanes) ** 0.5
            yield "transpose_spill", max(0, elements / self.lanes - self.hardware.registers / 2)

    def _contiguous_loop(self, operand: Operand) -> int | None:
        loops = [loop for loop, stride in operand.strides.items() if stride == 1]
        return max(loops, key=self.tile.__getitem__, default=None)


def _computed_width(element: ElementType) -> int:
    """Half-precision arithmetic is done in f32."""
    return max(4, width(element)) if is_float(element) else width(element)
