"""The parts of every family's cost model. The constants are typical of cores since 2019, and none
is fitted. Those for memory and for spilled addresses are round figures seen on a Zen 3.
"""

from dataclasses import dataclass

from ...models.kernels.description import KernelDescription
from ...models.kernels.processor import Processor
from ...models.kernels.program import FusedProgram, typical
from ...models.kernels.scheme import KernelScheme
from ...models.scheme import ceil_div
from ...models.space import Terms
from .tiling import pieces_a_share

LATENCY = 4
"""Cycles until a multiply-add's result can be used."""
INSTRUCTIONS_A_CYCLE = 4
LOADS_A_CYCLE = 2
_LOOP_INSTRUCTIONS = 3
_LOOP_EXIT = 10
"""Cycles to set up a loop's addresses and to leave it."""
_ADDRESS_REGISTERS, _SPILLED_ADDRESS = 8, 6
"""Each row of a convolution has an address. Past so many, one costs these cycles a tap."""
L2_BYTES_A_CYCLE, L3_BYTES_A_CYCLE, MEMORY_BYTES_A_CYCLE = 32, 16, 6
UNHIDDEN = 0.25
"""The share of the shorter of loading and computing that does not overlap with the longer."""
_WAKING = 10_000
"""Cycles until other threads work on a dispatch, and until the last of them has left it."""
_WORKGROUP_START = 400
_SPEED_SPREAD = 0.05
"""How much longer than the others the slowest thread takes for the same work."""
_LAST_PIECE = 0.25
"""Threads that take each other's work end up to a piece apart, so each idles about this much."""
_LONG_PROGRAM = 16
_ANY_COLUMNS = 2**16
STEP_INSTRUCTIONS = {
    **dict.fromkeys(("math.erf", "math.tanh", "math.log", "math.sin", "math.cos", "math.atan"), 18),
    "math.exp": 16,
    "exp-nonpositive": 12,
    "gather": 24,
}


@dataclass(frozen=True)
class Work:
    """A kernel's cycles on one thread, and how finely it can be shared."""

    arithmetic: float
    fused: float
    memory: float
    units: int
    each_workgroup: float = 0
    """Cycles that every workgroup spends, on work that the others repeat."""


def shared_cycles(
    kernel: KernelDescription, work: Work, scheme: KernelScheme, processor: Processor
) -> Terms:
    """The time that the work takes once the scheme's workgroups share it."""
    computing = work.arithmetic + work.fused
    waiting = max(work.memory - computing, 0) + UNHIDDEN * min(work.memory, computing)
    workgroups, threads = scheme.workgroups, processor.threads
    alone = computing + waiting
    longest = alone * ceil_div(work.units, workgroups) / work.units + work.each_workgroup
    elapsed = (longest + _WORKGROUP_START) * ceil_div(workgroups, threads)
    if min(workgroups, threads) > 1:
        piece = longest / pieces_a_share(work.units, workgroups, threads)
        elapsed += _WAKING + min(_SPEED_SPREAD * elapsed, _LAST_PIECE * piece)
    elif threads > 1:
        # The layers before and after it are shared, so its tensors lie in the other cores' caches.
        elapsed += kernel.result_bytes * (1 - 1 / threads) / L3_BYTES_A_CYCLE
    return {
        "arithmetic": work.arithmetic / threads,
        "fused ops": work.fused / threads,
        "caches": waiting / threads,
        "idle threads": elapsed - alone / threads,
    }


def tile_cycles(
    rows: int,
    steps: int,
    loops: int,
    scheme: KernelScheme,
    processor: Processor,
    product_cost: float,
    panel_bytes: int,
    paired: bool = False,
    interleaves: bool = False,
) -> float:
    """The register tiles that take so many rows through one panel, in `loops` inner loops.

    Rows are `paired` for an instruction that multiplies matrices. Unless they were copied so,
    the tile `interleaves` them.
    """
    hardware, vectors = processor.hardware, tile_vectors(scheme, processor)
    rate = L2_BYTES_A_CYCLE if panel_bytes < hardware.l2_bytes / 2 else L3_BYTES_A_CYCLE
    streaming = 4 * scheme.tile_columns / rate * (panel_bytes > hardware.l1_bytes * 0.75)
    starving = _starving(rows, scheme, processor, product_cost, panel_bytes)
    steps_a_load = processor.lanes if processor.multiplies_by_lane else 1
    # Arm has twice the general registers of x86.
    address_registers = _ADDRESS_REGISTERS * (2 if processor.multiplies_by_lane else 1)

    def tile(height: int) -> float:
        products, loads = height * vectors * product_cost, height / steps_a_load + vectors
        if paired:
            products = ceil_div(height, 2) * (2 * vectors * product_cost + 0.5 * interleaves)
            products *= 1 + (matrix_registers(height, vectors, interleaves) > hardware.registers)
        instructions = products + loads + _LOOP_INSTRUCTIONS / scheme.unrolled
        # NEON loads two vectors of weights at once, which takes three issue slots.
        instructions += processor.multiplies_by_lane * vectors / 2
        limits = sorted(
            [
                products / hardware.vector_pipes,
                loads / LOADS_A_CYCLE,
                instructions / INSTRUCTIONS_A_CYCLE / max(hardware.vector_pipes // 2, 1),
                streaming,
                LATENCY,
            ]
        )
        step = limits[-1] + UNHIDDEN * limits[-2] ** 2 / limits[-1] + starving
        addresses = height + _SPILLED_ADDRESS * max(height - address_registers, 0) * (loops > 1)
        return steps * step + loops * (_LOOP_EXIT + addresses) + height * vectors

    whole, rest = divmod(rows, scheme.tile_rows)
    return whole * tile(scheme.tile_rows) + (tile(rest) if rest else 0)


def _starving(
    rows: int, scheme: KernelScheme, processor: Processor, product_cost: float, panel_bytes: int
) -> float:
    """Cycles a step. The next panel is fetched meanwhile, and may push this one out of the first
    cache. A low tile then needs the second cache's whole rate, and waits whenever that falters.
    """
    hardware, loading = processor.hardware, 4 * scheme.tile_columns / L2_BYTES_A_CYCLE
    products = scheme.tile_rows * tile_vectors(scheme, processor) * product_cost
    is_pushed_out = rows > scheme.tile_rows and 2 * panel_bytes > hardware.l1_bytes * 0.75
    return UNHIDDEN * loading * (is_pushed_out and loading >= products / hardware.vector_pipes)


def matrix_registers(rows: int, vectors: int, interleaves: bool) -> int:
    """Of a tile for a matrix instruction. An odd row takes as many as a pair."""
    for_weights = 2 if interleaves else 4
    return ceil_div(rows, 2) * (2 * vectors + 1 + interleaves) + for_weights


def weight_cycles(weight_bytes: float, passes: int, processor: Processor) -> float:
    """Other layers have pushed the weights out of the caches since the last call.

    Threads make their first passes at the same time, so each of those waits for memory.
    """
    near = weight_bytes < processor.hardware.l2_bytes / 2
    first = 1 if near else min(passes, processor.threads)
    again = weight_bytes / (L2_BYTES_A_CYCLE * 4 if near else L3_BYTES_A_CYCLE)
    return first * weight_bytes / MEMORY_BYTES_A_CYCLE + (passes - first) * again


def fused_cycles(program: FusedProgram, columns: int, processor: Processor) -> float:
    """A program over all its loops, `columns` at a time."""
    pieces = typical(*program.loops[:-1]) * ceil_div(typical(program.loops[-1]), columns)
    issue = program_instructions(program) / processor.hardware.vector_pipes
    return pieces * (issue * ceil_div(columns, processor.lanes) + issue / 2 + _LOOP_INSTRUCTIONS)


def program_instructions(program: FusedProgram) -> int:
    steps = (step for i, step in enumerate(program.steps) if program.is_vector(i))
    return 1 + sum(STEP_INSTRUCTIONS.get(step.op, 1) for step in steps)


def widest_fused(program: FusedProgram, processor: Processor) -> int:
    """The most columns that a program can take at once without a spill.

    On NEON each constant takes a register. x86 reads one from memory in the instruction itself.
    """
    if not processor.multiplies_by_lane:
        return _ANY_COLUMNS
    instructions = program_instructions(program)
    return processor.lanes * (4 if instructions < _LONG_PROGRAM else 1)


def tile_vectors(scheme: KernelScheme, processor: Processor) -> int:
    return ceil_div(scheme.tile_columns, processor.lanes)
