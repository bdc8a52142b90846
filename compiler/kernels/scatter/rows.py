"""Each workgroup owns some rows, so updates of one row keep their order and need no lock.

copy its rows of the data
for each update:
    if its slot is one of those rows, write it there
"""

from ....models.elements import is_float, width
from ....models.kernels.processor import Processor
from ....models.kernels.program import typical
from ....models.kernels.scatter import ScatterKernel
from ....models.kernels.scheme import KernelScheme
from ....models.scheme import ceil_div
from ..code import Code
from ..costs import L2_BYTES_A_CYCLE, L3_BYTES_A_CYCLE, Work
from ..functions import maximum, minimum
from ..fused import vectors
from ..registers import Register

_UPDATE_CYCLES = 3
_BYTES_AN_UPDATE = 256
"""With less data than this for each, guessing whose update it is costs more than sharing saves."""


def generate(code: Code, kernel: ScatterKernel, scheme: KernelScheme, processor: Processor) -> None:
    element, lanes = "i8" if kernel.type == "i1" else kernel.type, scheme.tile_columns
    data, updates = code.input("data", element), code.input("updates", element)
    slots, result = code.input("slots", "i64"), code.output("result0", element)
    rows, columns, count = map(code.extent, (kernel.rows, kernel.columns, kernel.updates))
    is_shared = code.index(rows * columns * width(element)).compare(">=", count * _BYTES_AN_UPDATE)
    owners, own = is_shared.select(code.index(code.running_workgroups), 1), code.workgroup
    with code.when(owners.compare(">", own)):
        first, end = (code.index(x * rows) // owners for x in (own, own + 1))
        start = first * columns
        for at, used in vectors(code, (end - first) * columns, lanes):
            result.at(start + at).store(data.at(start + at).load(used))
        for update in code.range(0, count):
            slot = slots.at(update).load()
            with code.when((slot - first).compare("<", end - first)):
                for at, used in vectors(code, columns, lanes):
                    new = updates.at(update * columns + at).load(used)
                    place = result.at(slot * columns + at)
                    place.store(_combined(kernel, place.load(used), new))


def _combined(kernel: ScatterKernel, old: Register, new: Register) -> Register:
    if kernel.reduction is None:
        return new
    if kernel.reduction in ("sum", "product"):
        return old + new if kernel.reduction == "sum" else old * new
    if is_float(kernel.type):
        return (maximum if kernel.reduction == "max" else minimum)(old, new)
    return old.apply(f"arith.{kernel.reduction}{'ui' if kernel.unsigned else 'si'}", new)


def work(kernel: ScatterKernel, scheme: KernelScheme, processor: Processor) -> Work:
    count, data = typical(kernel.updates), kernel.results[0].bytes
    stores = ceil_div(data + kernel.tensors["updates"].bytes, processor.hardware.vector_bytes)
    rate = L3_BYTES_A_CYCLE if processor.is_large(kernel) else L2_BYTES_A_CYCLE
    return Work(
        arithmetic=stores,
        fused=0,
        memory=kernel.memory_bytes / rate,
        units=typical(kernel.rows) if data >= count * _BYTES_AN_UPDATE else 1,
        each_workgroup=count * _UPDATE_CYCLES,
    )
