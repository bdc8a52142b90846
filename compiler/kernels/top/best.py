"""Keeps each row's best elements in a heap, which lies in the results' own memory.

for each row:
    put its first elements into the heap
    for each later one that beats the worst there, found a vector at a time:
        put it in that one's place
    sort the heap
"""

from ....models.elements import width
from ....models.kernels.processor import Processor
from ....models.kernels.program import typical
from ....models.kernels.scheme import KernelScheme
from ....models.kernels.top import TopKernel
from ..code import Code
from ..costs import L2_BYTES_A_CYCLE, Work
from ..heaps import Heap, entry_of, heap_cycles, is_less, key_in, position_in, sort_key
from ..registers import Index, Pointer, Register
from ..searching import matches
from ..sharing import share_of

_TEST_CYCLES = 3
"""To make a register of keys and compare it."""


def generate(code: Code, kernel: TopKernel, scheme: KernelScheme, processor: Processor) -> None:
    length, count = code.extent(kernel.length), code.extent(kernel.count)
    kept = code.least(count, length)
    for row in share_of(code, code.extent(kernel.rows)):
        source = code.input("source", kernel.type).at(row * length)
        values = code.output("result0", kernel.type).at(row * count)
        positions = code.output("result1", "i64").at(row * count)
        heap = Heap(code, [values.to("i64"), positions] if width(kernel.type) == 8 else [positions])
        with code.when(code.index(kept).compare(">", 0)):
            _keep_best(code, kernel, source, heap, kept, scheme.tile_columns)
        heap.sort(kept)
        for place in code.range(0, kept):
            position = position_in(heap.at(place))
            positions.at(place).store(position)
            values.at(place).store(source.at(position).load())
        for place in code.range(kept, count):
            positions.at(place).store(code.index(0))
            values.at(place).store(code.constant(0, kernel.type))


def _keep_best(
    code: Code, kernel: TopKernel, source: Pointer, heap: Heap, kept: Index, lanes: int
) -> None:
    def key(at: Index, lanes: int = 0) -> Register:
        return sort_key(source.at(at).load(lanes), kernel.largest, kernel.unsigned)

    def beats_worst(at: Index, lanes: int = 0) -> Register:
        return is_less(key(at, lanes), key_in(heap.at(0), kernel.type))

    for at in code.range(0, kept):
        heap.add(entry_of(key(at), at), at)
    for at in matches(code, kept, code.extent(kernel.length), lanes, beats_worst):
        with code.when(beats_worst(at)):
            heap.replace_worst(entry_of(key(at), at), kept)


def work(kernel: TopKernel, scheme: KernelScheme, processor: Processor) -> Work:
    rows, length, _ = kernel.sizes
    tests = length * width(kernel.type) / processor.hardware.vector_bytes * _TEST_CYCLES
    return Work(
        arithmetic=rows * (tests + heap_cycles(typical(kernel.count), length)),
        fused=0,
        memory=kernel.memory_bytes / L2_BYTES_A_CYCLE,
        units=rows,
    )
