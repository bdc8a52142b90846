"""Predicts a kernel's cycles from its loop nest. The constants are typical of cores since 2019,
and none is fitted. Those for memory and for spilled addresses are round figures seen on a Zen 3.
"""

from dataclasses import dataclass
from math import gcd, prod

from ..scheme import ceil_div
from ..space import Terms
from .blocks import (
    MOST_UNSTAGED_ROWS,
    block_rows,
    padded_pixels,
    pieces_a_share,
    product_rows,
    strassen_depth,
    widens_bytes,
    widens_floats,
)
from .families import NARROW_WEIGHTS, Attention, Channelwise, Kernel, Matmul, Rows, memory_bytes
from .processor import Processor
from .program import REDUCTIONS, FusedProgram, typical
from .scheme import KernelScheme

_LATENCY = 4
"""Cycles until a multiply-add's result can be used."""
_INSTRUCTIONS_A_CYCLE = 4
_LOADS_A_CYCLE = 2
_LOOP_INSTRUCTIONS = 3
_LOOP_EXIT = 10
"""Cycles to set up a loop's addresses and to leave it."""
_ADDRESS_REGISTERS, _SPILLED_ADDRESS = 8, 6
"""Each row of a convolution has an address. Past so many, one costs these cycles a tap."""
L2_BYTES_A_CYCLE, L3_BYTES_A_CYCLE, MEMORY_BYTES_A_CYCLE = 32, 16, 6
_PAGE_BYTES, _ROWS_A_SET = 4096, 6
_UNHIDDEN = 0.25
"""The share of the shorter of loading and computing that does not overlap with the longer."""
_WAKING = 10_000
"""Cycles until other threads work on a dispatch, and until the last of them has left it."""
_WORKGROUP_START = 400
_SPEED_SPREAD = 0.05
"""How much longer than the others the slowest thread takes for the same work."""
_LAST_PIECE = 0.25
"""Threads that take each other's work end up to a piece apart, so each idles about this much."""
_INSTRUCTIONS_A_PRODUCT = {"vnni": 1, "sdot": 1, "pmadd": 1.5, "pmaddubs": 2.25, "portable": 4}
_STEP_INSTRUCTIONS = {"math.erf": 18, "math.tanh": 18, "math.exp": 16, "exp-nonpositive": 12}
_ROUNDING_A_VALUE = 0.75
"""Cycles, most of them to find a run's largest value and its sum."""
_WEIGHT_BYTES = {"f32": 4, "f16": 2, "bf16": 2, "u4": 0.5}


@dataclass(frozen=True)
class _Work:
    """A kernel's cycles on one thread, and how finely it can be shared."""

    arithmetic: float
    fused: float
    memory: float
    units: int
    each_workgroup: float = 0
    """Cycles that every workgroup spends, on work that the others repeat."""


def cycles(kernel: Kernel, scheme: KernelScheme, processor: Processor) -> Terms:
    work = _work(kernel, scheme, processor)
    computing = work.arithmetic + work.fused
    waiting = max(work.memory - computing, 0) + _UNHIDDEN * min(work.memory, computing)
    workgroups, threads = scheme.workgroups, processor.threads
    alone = computing + waiting
    longest = alone * ceil_div(work.units, workgroups) / work.units + work.each_workgroup
    elapsed = (longest + _WORKGROUP_START) * ceil_div(workgroups, threads)
    if min(workgroups, threads) > 1:
        piece = longest / pieces_a_share(work.units, workgroups, threads)
        elapsed += _WAKING + min(_SPEED_SPREAD * elapsed, _LAST_PIECE * piece)
    elif threads > 1:
        # The layers before and after it are shared, so its tensors lie in the other cores' caches.
        elapsed += kernel.program.memory_bytes * (1 - 1 / threads) / L3_BYTES_A_CYCLE
    return {
        "arithmetic": work.arithmetic / threads,
        "fused ops": work.fused / threads,
        "caches": waiting / threads,
        "idle threads": elapsed - alone / threads,
    }


def units(kernel: Kernel, scheme: KernelScheme, processor: Processor) -> int:
    """Into how many pieces the workgroups can divide the work."""
    return _work(kernel, scheme, processor).units


def least_cycles(kernel: Kernel, processor: Processor) -> Terms:
    """What the arithmetic units and the caches allow at best, for the direct variant."""
    each = processor.lanes * processor.hardware.vector_pipes * processor.threads
    if isinstance(kernel, Matmul):
        each *= 4 if kernel.rounded_run else processor.step_depth(kernel)
    return {
        "arithmetic": prod(kernel.sizes) * kernel.repeats / each,
        "memory": memory_bytes(kernel) / L2_BYTES_A_CYCLE / processor.threads,
    }


def _work(kernel: Kernel, scheme: KernelScheme, processor: Processor) -> _Work:
    match kernel:
        case Matmul() if scheme.variant == "strassen":
            return _strassen(kernel, scheme, processor)
        case Matmul() if kernel.rounded_run:
            return _rounded(kernel, scheme, processor)
        case Matmul() if kernel.has_planar_result:
            return _grouped_planes(kernel, scheme, processor)
        case Matmul():
            return (_winograd if scheme.winograd_side else _matmul)(kernel, scheme, processor)
        case Attention():
            return _attention(kernel, scheme, processor)
        case Channelwise():
            return (_planes if kernel.planar else _channelwise)(kernel, scheme, processor)
        case Rows():
            return _rows(kernel, scheme, processor)


def _matmul(kernel: Matmul, scheme: KernelScheme, processor: Processor) -> _Work:
    rows, columns, depth = kernel.sizes
    hardware, floats = processor.hardware, kernel.input == "f32"
    each, cost = _step(kernel, processor)
    matrices, panels = kernel.repeats // kernel.taps, ceil_div(columns, scheme.tile_columns)
    block, block_depth = block_rows(rows, scheme), scheme.block_depth or depth
    row_blocks, depth_blocks = ceil_div(rows, block), depth // block_depth
    steps = kernel.taps * ceil_div(block_depth, each)
    panel_bytes = 4 * steps * scheme.tile_columns

    row_bytes = depth * (4 if floats else 1)
    # Rows that lie a multiple of a page apart compete for the same few lines of the first cache.
    crowded = scheme.tile_rows * gcd(row_bytes, _PAGE_BYTES) > _ROWS_A_SET * _PAGE_BYTES
    cost *= 1 + _UNHIDDEN * crowded
    tiles = _tiles(rows, steps, kernel.taps, scheme, processor, cost, panel_bytes)
    staged = not kernel.constant_weights or kernel.weights in NARROW_WEIGHTS
    widened = widens_bytes(kernel, processor)
    staging = (staged * each * 3 + widened) * row_blocks * steps * _vectors(scheme, processor)
    if kernel.weights == "u4" and rows <= MOST_UNSTAGED_ROWS:
        tiles, staging = rows * steps * max(2 * _vectors(scheme, processor), _LATENCY), 0
    arithmetic = matrices * panels * depth_blocks * (tiles + staging)

    weight_bytes = _WEIGHT_BYTES.get(kernel.weights, 1 if widened else 4 / each)
    weights = matrices * kernel.taps * depth * panels * scheme.tile_columns * weight_bytes
    block_fits = block * row_bytes + panel_bytes < hardware.l2_bytes * 0.75
    inputs = matrices * rows * row_bytes * (1 if block_fits else panels)
    # A result that is written a panel at a time comes back from farther than whole rows do.
    results = kernel.epilogue.memory_bytes * (1 if block * columns * 8 < hardware.l2_bytes else 1.5)
    memory = _weight_cycles(weights, row_blocks, processor) + (inputs + results) / L3_BYTES_A_CYCLE
    fused = _fused(kernel.epilogue, scheme.tile_columns, processor)
    again = min(block, rows) * row_bytes / L3_BYTES_A_CYCLE * _UNHIDDEN
    return _Work(arithmetic, fused, memory, matrices * row_blocks * panels, again)


def _rounded(kernel: Matmul, scheme: KernelScheme, processor: Processor) -> _Work:
    rows, columns, depth = kernel.sizes
    block, run = block_rows(rows, scheme), kernel.rounded_run
    blocks, panels = ceil_div(rows, block), ceil_div(columns, scheme.tile_columns)
    # For each run and vector: a row multiplies and scales, and a tile unpacks the weights.
    a_row, a_tile = run / 4 * _INSTRUCTIONS_A_PRODUCT[processor.instructions] + 4, run * 3 / 8 + 4
    vectors = _vectors(scheme, processor)
    instructions = (rows * a_row + ceil_div(rows, scheme.tile_rows) * a_tile) * vectors
    a_run = instructions / processor.hardware.vector_pipes + rows * run / 4 / _LOADS_A_CYCLE
    rounding = min(block, rows) * depth * _ROUNDING_A_VALUE
    weights = depth * panels * scheme.tile_columns * (0.5 + 4 / kernel.weight_block)
    inputs = rows * depth * (4 if block * depth < processor.hardware.l2_bytes / 2 else panels)
    return _Work(
        arithmetic=panels * depth // run * a_run + blocks * rounding,
        fused=_fused(kernel.epilogue, scheme.tile_columns, processor),
        memory=_weight_cycles(weights, blocks, processor)
        + (inputs + kernel.epilogue.memory_bytes) / L3_BYTES_A_CYCLE,
        units=blocks * panels,
        each_workgroup=rounding * (blocks % scheme.workgroups > 0),
    )


def _strassen(kernel: Matmul, scheme: KernelScheme, processor: Processor) -> _Work:
    each, cost = _step(kernel, processor)
    pairs, depth = product_rows(kernel, scheme.variant), strassen_depth(kernel) // each
    block, steps = block_rows(pairs, scheme), scheme.block_depth // each or depth
    blocks, panels = ceil_div(pairs, block), ceil_div(kernel.columns, 2 * scheme.tile_columns)
    columns = panels * scheme.tile_columns
    tiles = _tiles(pairs, steps, 1, scheme, processor, cost, 4 * steps * scheme.tile_columns)
    # The inputs' sums are written and the products added up while nothing is multiplied.
    summed_bytes = 4 * 7 * min(block, pairs) * depth
    fits = summed_bytes < processor.hardware.l2_bytes / 2
    summing = summed_bytes / (L2_BYTES_A_CYCLE if fits else L3_BYTES_A_CYCLE)
    summing += summed_bytes * 4 / 7 / each / MEMORY_BYTES_A_CYCLE
    # Seven products and four quarters are stored, and loaded again.
    adding_up = 4 * 2 * 11 * pairs * columns / L2_BYTES_A_CYCLE
    traffic = memory_bytes(kernel) - 8 // each * depth * kernel.columns
    traffic += 0 if fits else summed_bytes * blocks * panels * _UNHIDDEN
    weight_bytes = 4 * 7 * depth * columns
    # Weights that are not constant are summed for each block, from rows that lie far apart.
    staging = (not kernel.constant_weights) * blocks * weight_bytes / MEMORY_BYTES_A_CYCLE * 4 / 7
    stored_bytes = weight_bytes * kernel.constant_weights
    if widens_floats(kernel):  # They lie in order, and only their sums' stores take time.
        staging, stored_bytes = blocks * weight_bytes / L2_BYTES_A_CYCLE * 2, weight_bytes * 2 / 7
        traffic += 4 * depth * kernel.columns
    return _Work(
        arithmetic=7 * panels * depth // steps * tiles + blocks * summing + adding_up + staging,
        fused=_fused(kernel.epilogue, scheme.tile_columns, processor),
        memory=_weight_cycles(stored_bytes, blocks, processor) + traffic / L3_BYTES_A_CYCLE,
        units=blocks * panels,
        each_workgroup=summing * (blocks % scheme.workgroups > 0)
        + summed_bytes / L3_BYTES_A_CYCLE * _UNHIDDEN,
    )


def _winograd(kernel: Matmul, scheme: KernelScheme, processor: Processor) -> _Work:
    assert scheme.winograd_side
    each, cost = _step(kernel, processor)
    squares, depth = product_rows(kernel, scheme.variant), kernel.depth // each
    points, block = (scheme.winograd_side + 2) ** 2, block_rows(squares, scheme)
    panels, blocks = ceil_div(kernel.columns, scheme.tile_columns), ceil_div(squares, block)
    columns = panels * scheme.tile_columns
    tiles = _tiles(squares, depth, 1, scheme, processor, cost, 4 * depth * scheme.tile_columns)
    # Two passes of about as many additions a point as the square has rows, a load and a store.
    a_vector = points * (scheme.winograd_side + 3) / processor.hardware.vector_pipes
    forward, back = (a_vector * ceil_div(x, processor.lanes) for x in (depth, columns))
    transformed = 4 * points * block * (depth + scheme.tile_columns)
    spilled = max(0, 1 - processor.hardware.l2_bytes / 2 / transformed)
    traffic = memory_bytes(kernel) + spilled * transformed * blocks * panels
    shared_block = min(block, squares) * forward * (blocks % scheme.workgroups > 0)
    memory = _weight_cycles(4 * points * depth * columns, blocks, processor)
    return _Work(
        arithmetic=panels * points * tiles + squares * (forward + back),
        fused=_fused(kernel.epilogue, scheme.tile_columns, processor),
        memory=memory + traffic / L3_BYTES_A_CYCLE,
        units=blocks * panels,
        # Each has scratch memory of its own, which no cache holds at first.
        each_workgroup=shared_block + transformed / L3_BYTES_A_CYCLE,
    )


def _attention(kernel: Attention, scheme: KernelScheme, processor: Processor) -> _Work:
    keys, queries, _ = kernel.sizes
    block, columns = min(block_rows(keys, scheme), keys), scheme.tile_columns
    pieces = kernel.repeats * ceil_div(queries, columns)
    scores = _tiles(keys, kernel.depth, 1, scheme, processor, 1, 4 * kernel.depth * columns)
    values = _tiles(kernel.value_depth, block, 1, scheme, processor, 1, 4 * block * columns)
    softmax = keys * (_instructions(kernel.scores) + _STEP_INSTRUCTIONS["exp-nonpositive"] + 4)
    transposes = 6 * (kernel.depth + kernel.value_depth)
    between = (softmax + transposes) * _vectors(scheme, processor) / processor.hardware.vector_pipes
    rescaling = ceil_div(keys, block) * kernel.value_depth * _vectors(scheme, processor)
    # Three passes go over a block's scores, and one for each tile of the values.
    far = 4 * block * columns > processor.hardware.l1_bytes
    rescaling += far * keys * 3 * 4 * columns / L2_BYTES_A_CYCLE * _UNHIDDEN
    # Each block of queries reads its head's keys and values where they lie. A wide one copies them.
    blocks = kernel.repeats * ceil_div(queries, scheme.block_columns or columns)
    head_bytes = 4 * keys * kernel.sizes[2]
    near = head_bytes < processor.hardware.l2_bytes / 2
    reading = blocks * head_bytes / (L2_BYTES_A_CYCLE if near else L3_BYTES_A_CYCLE)
    copied = scheme.block_columns > columns
    return _Work(
        arithmetic=pieces * (scores + values * keys / block + rescaling) + reading * copied,
        fused=pieces * between,
        memory=memory_bytes(kernel) / L2_BYTES_A_CYCLE + reading * (not copied),
        units=blocks,
    )


def _channelwise(kernel: Channelwise, scheme: KernelScheme, processor: Processor) -> _Work:
    (down, across), pixels, taps = kernel.windows, scheme.tile_rows, kernel.sizes[2]
    tiles = typical(kernel.images) * down.outputs * ceil_div(across.outputs, pixels)
    span = (pixels - 1) * across.stride + across.taps
    inputs = min(down.taps * span, taps * pixels) if scheme.unrolled > 1 else taps * pixels
    addresses = inputs * (1 if scheme.unrolled > 1 else 4) / _INSTRUCTIONS_A_CYCLE
    vectors = _vectors(scheme, processor)
    issue = vectors * max(inputs + taps, taps * pixels) / processor.hardware.vector_pipes
    a_tile = max(issue + addresses, taps * _LATENCY / 2) * kernel.channels / scheme.tile_columns
    return _Work(
        arithmetic=tiles * (a_tile + 2 * inputs),
        fused=_fused(kernel.epilogue, scheme.tile_columns, processor),
        memory=memory_bytes(kernel) / L3_BYTES_A_CYCLE,
        units=tiles,
    )


def _planes(kernel: Channelwise, scheme: KernelScheme, processor: Processor) -> _Work:
    (down, across), lines, taps = kernel.windows, scheme.tile_rows, kernel.sizes[2]
    planes, pieces = (
        typical(kernel.images) * kernel.channels,
        ceil_div(across.outputs, scheme.tile_columns),
    )
    # Most of these loads cross a cache line, and so count twice.
    loads = 2 * across.taps * min((lines - 1) * down.stride + down.taps, lines * down.taps)
    issue = max(loads / _LOADS_A_CYCLE, taps * lines / processor.hardware.vector_pipes)
    a_tile = max(issue * _vectors(scheme, processor), taps * _LATENCY / 2)
    return _Work(
        arithmetic=planes * pieces * (ceil_div(down.outputs, lines) * a_tile + 2 * down.inputs),
        fused=_fused(kernel.epilogue, scheme.tile_columns, processor),
        memory=memory_bytes(kernel) / L3_BYTES_A_CYCLE,
        units=planes,
    )


def _grouped_planes(kernel: Matmul, scheme: KernelScheme, processor: Processor) -> _Work:
    groups, steps = typical(kernel.rows) * kernel.groups, kernel.taps * kernel.depth
    tiles = _tiles(kernel.columns, steps, kernel.taps, scheme, processor, 1, 0)
    copying = 2 * kernel.depth * prod(w.inputs for w in kernel.windows) / processor.lanes
    pieces = padded_pixels(kernel, scheme) // scheme.tile_columns
    return _Work(
        arithmetic=groups * (pieces * tiles + copying),
        fused=_fused(kernel.epilogue, 2 * processor.lanes, processor),
        memory=memory_bytes(kernel) / L3_BYTES_A_CYCLE,
        units=groups,
    )


def _rows(kernel: Rows, scheme: KernelScheme, processor: Processor) -> _Work:
    rows, columns, _ = kernel.sizes
    reductions = sum(step.op in REDUCTIONS for step in kernel.program.steps)
    # A reduction's additions wait for each other, along the row and then across the lanes.
    chain = ceil_div(columns, scheme.tile_columns) + 2 * scheme.tile_columns.bit_length()
    return _Work(
        arithmetic=rows * reductions * chain * _LATENCY * (1 + 1 / scheme.tile_rows) / 2,
        fused=_fused(kernel.program, scheme.tile_columns, processor),
        memory=memory_bytes(kernel) / L2_BYTES_A_CYCLE,
        units=ceil_div(rows, scheme.tile_rows),
    )


def _step(kernel: Matmul, processor: Processor) -> tuple[int, float]:
    """How much of the depth one step takes, and its instructions for each vector of sums."""
    cost = _INSTRUCTIONS_A_PRODUCT[processor.instructions_for(kernel)]
    return processor.step_depth(kernel), 1 if kernel.input == "f32" else cost


def _tiles(
    rows: int,
    steps: int,
    loops: int,
    scheme: KernelScheme,
    processor: Processor,
    product_cost: float,
    panel_bytes: int,
) -> float:
    """The register tiles that take so many rows through one panel, in `loops` inner loops."""
    hardware, vectors = processor.hardware, _vectors(scheme, processor)
    rate = L2_BYTES_A_CYCLE if panel_bytes < hardware.l2_bytes / 2 else L3_BYTES_A_CYCLE
    streaming = 4 * scheme.tile_columns / rate * (panel_bytes > hardware.l1_bytes * 0.75)

    def tile(height: int) -> float:
        products, loads = height * vectors * product_cost, height + vectors
        instructions = products + loads + _LOOP_INSTRUCTIONS / scheme.unrolled
        limits = sorted(
            [
                products / hardware.vector_pipes,
                loads / _LOADS_A_CYCLE,
                instructions / _INSTRUCTIONS_A_CYCLE / max(hardware.vector_pipes // 2, 1),
                streaming,
                _LATENCY,
            ]
        )
        step = limits[-1] + _UNHIDDEN * limits[-2] ** 2 / limits[-1]
        addresses = height + _SPILLED_ADDRESS * max(height - _ADDRESS_REGISTERS, 0) * (loops > 1)
        return steps * step + loops * (_LOOP_EXIT + addresses) + height * vectors

    whole, rest = divmod(rows, scheme.tile_rows)
    return whole * tile(scheme.tile_rows) + (tile(rest) if rest else 0)


def _weight_cycles(weight_bytes: float, passes: int, processor: Processor) -> float:
    """Other layers have pushed the weights out of the caches since the last call.

    Threads make their first passes at the same time, so each of those waits for memory.
    """
    near = weight_bytes < processor.hardware.l2_bytes / 2
    first = 1 if near else min(passes, processor.threads)
    again = weight_bytes / (L2_BYTES_A_CYCLE * 4 if near else L3_BYTES_A_CYCLE)
    return first * weight_bytes / MEMORY_BYTES_A_CYCLE + (passes - first) * again


def _fused(program: FusedProgram, columns: int, processor: Processor) -> float:
    """A program over all its loops, `columns` at a time."""
    pieces = typical(*program.loops[:-1]) * ceil_div(typical(program.loops[-1]), columns)
    issue = _instructions(program) / processor.hardware.vector_pipes
    return pieces * (issue * ceil_div(columns, processor.lanes) + issue / 2 + _LOOP_INSTRUCTIONS)


def _instructions(program: FusedProgram) -> int:
    steps = (step for i, step in enumerate(program.steps) if program.is_vector(i))
    return 1 + sum(_STEP_INSTRUCTIONS.get(step.op, 1) for step in steps)


def _vectors(scheme: KernelScheme, processor: Processor) -> int:
    return ceil_div(scheme.tile_columns, processor.lanes)
