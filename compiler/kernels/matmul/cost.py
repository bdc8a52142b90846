"""Predicts a product's cycles from its loop nest."""

from dataclasses import replace
from math import gcd, prod

from ....models.kernels.matmul import NARROW_WEIGHTS, Matmul
from ....models.kernels.processor import Processor
from ....models.kernels.program import typical
from ....models.kernels.scheme import KernelScheme
from ....models.kernels.tap_runs import tap_runs
from ....models.scheme import ceil_div
from ..costs import (
    L2_BYTES_A_CYCLE,
    L3_BYTES_A_CYCLE,
    LATENCY,
    LOADS_A_CYCLE,
    MEMORY_BYTES_A_CYCLE,
    UNHIDDEN,
    Work,
    fused_cycles,
    tile_cycles,
    tile_vectors,
    weight_cycles,
)
from ..instructions import INSTRUCTION_SETS
from ..instructions.instruction_set import InstructionSet
from ..tiling import block_rows
from .layout import (
    MOST_UNSTAGED_ROWS,
    instructions_for,
    padded_pixels,
    pairs_blocks,
    product_rows,
    scale_bytes,
    step_depth,
    strassen_depth,
    takes_spans,
    widens_blocks,
    widens_bytes,
)

_PAGE_BYTES, _ROWS_A_SET = 4096, 6
_FINDING_A_WINDOW, _WIDENING_A_STEP = 8, 0.25
"""Cycles for a row's address, and to turn two of its bytes into words."""
_FINDING_A_PIXEL = 2
_CACHE_WAYS, _PAST_THE_WAYS = 8, 1.05
"""More rows than the first cache has ways evict each other, at some strides and so on average."""
_ROUNDING_A_VALUE = 0.75
"""Cycles, most of them to find a run's largest value and its sum."""
_WEIGHT_BYTES = {"f32": 4, "f16": 2, "bf16": 2, "u4": 0.5}


def work(kernel: Matmul, scheme: KernelScheme, processor: Processor) -> Work:
    if scheme.variant == "strassen":
        return _strassen(kernel, scheme, processor)
    if scheme.variant == "dots":
        return _dots(kernel, scheme, processor)
    if scheme.variant == "winograd-1d":
        return _winograd_1d(kernel, scheme, processor)
    if scheme.variant == "winograd-inner":
        return _winograd_inner(kernel, scheme, processor)
    if kernel.rounded_run:
        return _rounded(kernel, scheme, processor)
    if kernel.has_planar_result:
        return _grouped_planes(kernel, scheme, processor)
    return (_winograd if scheme.winograd_side else _matmul)(kernel, scheme, processor)


def products_a_lane(kernel: Matmul, processor: Processor) -> int:
    matrices = _instructions(kernel, processor).multiplies_matrices
    return 4 if kernel.rounded_run else step_depth(kernel, processor) * (1 + matrices)


def _matmul(kernel: Matmul, scheme: KernelScheme, processor: Processor) -> Work:
    rows, columns, depth = kernel.sizes
    hardware, floats = processor.hardware, kernel.input == "f32"
    each, cost = _step(kernel, processor)
    matrices, panels = kernel.repeats // kernel.taps, ceil_div(columns, scheme.tile_columns)
    block, block_depth = block_rows(rows, scheme), min(scheme.block_depth or depth, depth)
    row_blocks, depth_blocks = ceil_div(rows, block), ceil_div(depth, block_depth)
    steps = kernel.taps * ceil_div(block_depth, each)
    panel_bytes = 4 * steps * scheme.tile_columns

    row_bytes = depth * (4 if floats else 1)
    # Rows that lie a multiple of a page apart compete for the same few lines of the first cache.
    crowded = scheme.tile_rows * gcd(row_bytes, _PAGE_BYTES) > _ROWS_A_SET * _PAGE_BYTES
    cost *= 1 + UNHIDDEN * crowded
    paired = _instructions(kernel, processor).multiplies_matrices
    copied = pairs_blocks(kernel, scheme, processor)
    at_once = copied or widens_blocks(kernel, scheme, processor)
    loops = 1 if at_once or takes_spans(kernel, scheme, processor) else kernel.taps
    tiles = tile_cycles(
        rows, steps, loops, scheme, processor, cost, panel_bytes, paired, not copied
    )
    staged = not kernel.constant_weights or kernel.weights in NARROW_WEIGHTS
    widened = widens_bytes(kernel, processor)
    staging = (staged * each * 3 + widened) * row_blocks * steps * tile_vectors(scheme, processor)
    if kernel.weights == "u4" and rows <= MOST_UNSTAGED_ROWS:
        tiles, staging = rows * steps * max(2 * tile_vectors(scheme, processor), LATENCY), 0
    a_row = (
        _FINDING_A_WINDOW * bool(kernel.windows) + (each == 2 or copied) * steps * _WIDENING_A_STEP
    )
    preparing = rows * a_row * (1 if at_once else panels)
    arithmetic = matrices * depth_blocks * (panels * (tiles + staging) + preparing)

    weight_bytes = _WEIGHT_BYTES.get(kernel.weights, 1 if widened else 4 / each)
    weights = matrices * kernel.taps * depth * panels * scheme.tile_columns * weight_bytes
    block_fits = block * row_bytes + panel_bytes < hardware.l2_bytes * 0.75
    inputs = matrices * rows * row_bytes * (1 if block_fits else panels)
    # A result that is written a panel at a time comes back from farther than whole rows do.
    results = kernel.epilogue.memory_bytes * (1 if block * columns * 8 < hardware.l2_bytes else 1.5)
    memory = weight_cycles(weights, row_blocks, processor) + (inputs + results) / L3_BYTES_A_CYCLE
    fused = fused_cycles(kernel.epilogue, scheme.tile_columns, processor)
    again = min(block, rows) * row_bytes / L3_BYTES_A_CYCLE * UNHIDDEN
    return Work(arithmetic, fused, memory, matrices * row_blocks * panels, again)


def _rounded(kernel: Matmul, scheme: KernelScheme, processor: Processor) -> Work:
    rows, columns, depth = kernel.sizes
    block, run = block_rows(rows, scheme), kernel.rounded_run
    blocks, panels = ceil_div(rows, block), ceil_div(columns, scheme.tile_columns)
    # For each run and vector: a row multiplies and scales, and a tile unpacks the weights.
    a_row, a_tile = run / 4 * _instructions(kernel, processor).cost + 4, run * 3 / 8 + 4
    vectors = tile_vectors(scheme, processor)
    instructions = (rows * a_row + ceil_div(rows, scheme.tile_rows) * a_tile) * vectors
    a_run = instructions / processor.hardware.vector_pipes + rows * run / 4 / LOADS_A_CYCLE
    rounding = min(block, rows) * depth * _ROUNDING_A_VALUE
    weights = (
        depth * panels * scheme.tile_columns * (0.5 + scale_bytes(kernel) / kernel.weight_block)
    )
    inputs = rows * depth * (4 if block * depth < processor.hardware.l2_bytes / 2 else panels)
    return Work(
        arithmetic=panels * depth // run * a_run + blocks * rounding,
        fused=fused_cycles(kernel.epilogue, scheme.tile_columns, processor),
        memory=weight_cycles(weights, blocks, processor)
        + (inputs + kernel.epilogue.memory_bytes) / L3_BYTES_A_CYCLE,
        units=blocks * panels,
        each_workgroup=rounding * (blocks % scheme.workgroups > 0),
    )


def _strassen(kernel: Matmul, scheme: KernelScheme, processor: Processor) -> Work:
    each, cost = _step(kernel, processor)
    pairs, depth = product_rows(kernel, scheme.variant), strassen_depth(kernel) // each
    block, steps = block_rows(pairs, scheme), scheme.block_depth // each or depth
    blocks, panels = ceil_div(pairs, block), ceil_div(kernel.fixed_columns, 2 * scheme.tile_columns)
    columns = panels * scheme.tile_columns
    tiles = tile_cycles(pairs, steps, 1, scheme, processor, cost, 4 * steps * scheme.tile_columns)
    # The inputs' sums are written and the products added up while nothing is multiplied.
    summed_bytes = 4 * 7 * min(block, pairs) * depth
    fits = summed_bytes < processor.hardware.l2_bytes / 2
    summing = summed_bytes / (L2_BYTES_A_CYCLE if fits else L3_BYTES_A_CYCLE)
    summing += summed_bytes * 4 / 7 / each / MEMORY_BYTES_A_CYCLE
    # Seven products and four quarters are stored, and loaded again.
    adding_up = 4 * 2 * 11 * pairs * columns / L2_BYTES_A_CYCLE
    traffic = kernel.memory_bytes - 8 // each * depth * kernel.fixed_columns
    traffic += 0 if fits else summed_bytes * blocks * panels * UNHIDDEN
    weight_bytes = 4 * 7 * depth * columns
    return Work(
        arithmetic=7 * panels * depth // steps * tiles + blocks * summing + adding_up,
        fused=fused_cycles(kernel.epilogue, scheme.tile_columns, processor),
        memory=weight_cycles(weight_bytes, blocks, processor) + traffic / L3_BYTES_A_CYCLE,
        units=blocks * panels,
        each_workgroup=summing * (blocks % scheme.workgroups > 0)
        + summed_bytes / L3_BYTES_A_CYCLE * UNHIDDEN,
    )


def _winograd(kernel: Matmul, scheme: KernelScheme, processor: Processor) -> Work:
    assert scheme.winograd_side
    each, cost = _step(kernel, processor)
    squares, depth = product_rows(kernel, scheme.variant), kernel.fixed_depth // each
    points, block = (scheme.winograd_side + 2) ** 2, block_rows(squares, scheme)
    panels, blocks = ceil_div(kernel.fixed_columns, scheme.tile_columns), ceil_div(squares, block)
    columns = panels * scheme.tile_columns
    tiles = tile_cycles(squares, depth, 1, scheme, processor, cost, 4 * depth * scheme.tile_columns)
    # Two passes of about as many additions a point as the square has rows, a load and a store.
    a_vector = points * (scheme.winograd_side + 3) / processor.hardware.vector_pipes
    forward, back = (a_vector * ceil_div(x, processor.lanes) for x in (depth, columns))
    transformed = 4 * points * block * (depth + scheme.tile_columns)
    spilled = max(0, 1 - processor.hardware.l2_bytes / 2 / transformed)
    traffic = kernel.memory_bytes + spilled * transformed * blocks * panels
    shared_block = min(block, squares) * forward * (blocks % scheme.workgroups > 0)
    memory = weight_cycles(4 * points * depth * columns, blocks, processor)
    return Work(
        arithmetic=panels * points * tiles + squares * (forward + back),
        fused=fused_cycles(kernel.epilogue, scheme.tile_columns, processor),
        memory=memory + traffic / L3_BYTES_A_CYCLE,
        units=blocks * panels,
        # Each has scratch memory of its own, which no cache holds at first.
        each_workgroup=shared_block + transformed / L3_BYTES_A_CYCLE,
    )


def _winograd_1d(kernel: Matmul, scheme: KernelScheme, processor: Processor) -> Work:
    runs, pairs = tap_runs(kernel.windows[-1]), product_rows(kernel, scheme.variant)
    lines, block = kernel.taps // kernel.windows[-1].taps, block_rows(pairs, scheme)
    panels, blocks = ceil_div(kernel.fixed_columns, scheme.tile_columns), ceil_div(pairs, block)
    depth, columns = runs.products * lines * kernel.fixed_depth, panels * scheme.tile_columns
    steps = ceil_div(depth, runs.points)
    tiles = tile_cycles(pairs, steps, 1, scheme, processor, 1, 4 * steps * scheme.tile_columns)
    tiles *= _PAST_THE_WAYS if scheme.tile_rows > _CACHE_WAYS else 1
    transformed = 4 * min(block, pairs) * (depth + runs.points * scheme.tile_columns)
    spilled = max(0, 1 - processor.hardware.l2_bytes / 2 / transformed)
    # A point adds up about half of its run's inputs, and may then go to the second cache.
    adding = runs.points / 2 / processor.hardware.vector_pipes / processor.lanes
    storing = 4 / L2_BYTES_A_CYCLE * (transformed > processor.hardware.l1_bytes)
    forward = depth * (adding + storing) + lines * runs.products * _FINDING_A_PIXEL
    back = (runs.points + 2) * ceil_div(columns, processor.lanes)
    traffic = kernel.activation_bytes + spilled * transformed * blocks * panels
    shared_block = min(block, pairs) * forward * (blocks % scheme.workgroups > 0)
    return Work(
        arithmetic=panels * runs.points * tiles + pairs * (forward + back),
        fused=fused_cycles(kernel.epilogue, scheme.tile_columns, processor),
        memory=weight_cycles(4 * depth * columns, blocks, processor) + traffic / L3_BYTES_A_CYCLE,
        units=blocks * panels,
        each_workgroup=shared_block + transformed / L3_BYTES_A_CYCLE,
    )


def _winograd_inner(kernel: Matmul, scheme: KernelScheme, processor: Processor) -> Work:
    """It reads and writes what the direct variant does."""
    rows, columns, depth = kernel.sizes
    block, steps = block_rows(rows, scheme), scheme.block_depth or depth
    blocks, panels = ceil_div(rows, block), ceil_div(columns, scheme.tile_columns)
    vectors, pipes = tile_vectors(scheme, processor), processor.hardware.vector_pipes
    panel_bytes, input_bytes = 4 * steps * scheme.tile_columns, 4 * min(block, rows) * depth
    tiles = tile_cycles(rows, steps, 1, scheme, processor, 3 / 4, panel_bytes)
    a_panel = depth // steps * (tiles + rows * vectors) + (3 * blocks * depth + 6 * rows) * vectors
    fits = input_bytes < processor.hardware.l2_bytes / 2
    scaling = input_bytes * (
        2 / processor.lanes / pipes + 1 / L3_BYTES_A_CYCLE * (1 if fits else 2)
    )
    return replace(
        _matmul(kernel, scheme, processor),
        arithmetic=panels * a_panel + scaling * rows / min(block, rows),
        each_workgroup=scaling * (blocks % scheme.workgroups > 0),
    )


def _dots(kernel: Matmul, scheme: KernelScheme, processor: Processor) -> Work:
    window, height = kernel.windows[-1], scheme.tile_rows
    lines, width = kernel.sizes[0] // window.typical_outputs, window.typical_outputs
    steps = ceil_div(window.taps * kernel.fixed_depth, processor.lanes)

    def tile(rows: int) -> float:
        step = max((rows + 1) / LOADS_A_CYCLE, LATENCY)
        return kernel.taps // window.taps * (steps * step + _FINDING_A_WINDOW) + rows * LATENCY

    # At each end of a line, about a tile's outputs are computed one by one.
    alone = min(width, height * (1 + window.is_padded))
    return Work(
        arithmetic=lines * ((width - alone) / height * tile(height) + alone * tile(1)),
        fused=fused_cycles(kernel.epilogue, 1, processor),
        memory=kernel.memory_bytes / L3_BYTES_A_CYCLE,
        units=lines * ceil_div(width, block_rows(width, scheme)),
    )


def _grouped_planes(kernel: Matmul, scheme: KernelScheme, processor: Processor) -> Work:
    groups, steps = typical(kernel.rows) * kernel.groups, kernel.taps * kernel.fixed_depth
    tiles = tile_cycles(kernel.fixed_columns, steps, kernel.taps, scheme, processor, 1, 0)
    copying = (
        2 * kernel.fixed_depth * prod(w.typical_inputs for w in kernel.windows) / processor.lanes
    )
    pieces = padded_pixels(kernel, scheme) // scheme.tile_columns
    return Work(
        arithmetic=groups * (pieces * tiles + copying),
        fused=fused_cycles(kernel.epilogue, 2 * processor.lanes, processor),
        memory=kernel.memory_bytes / L3_BYTES_A_CYCLE,
        units=groups,
    )


def _step(kernel: Matmul, processor: Processor) -> tuple[int, float]:
    """How much of the depth one step takes, and its instructions for each vector of sums."""
    cost = _instructions(kernel, processor).cost
    return step_depth(kernel, processor), 1 if kernel.input == "f32" else cost


def _instructions(kernel: Matmul, processor: Processor) -> InstructionSet:
    return INSTRUCTION_SETS[instructions_for(kernel, processor)]
