"""Allocates the caches that a plain call of a decoder returns, in a block that later calls reuse.

IREE would allocate exactly what they take. That grows with each token, so no freed block would fit,
and faulting in new pages takes longer than all the rest of a call. This block's size changes only
every `_SLOTS_A_STEP` tokens.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from ...models.elements import width
from ...models.kernels.append import AppendKernel
from ..graph import sizes
from ..graph.layers import KernelCall, Layer
from ..graph.values import Value
from .graph_text import BodyWriter

# So many slots also fill whole cache lines, which aligns each cache.
_SLOTS_A_STEP = 64


def with_cache_memory(body: BodyWriter, layers: Sequence[Layer]) -> list[Layer]:
    """The layers, of which the appends write to the block if their sizes are known by now."""
    known, text = set(body.sizes.symbols), body.text
    lengths = {
        x: _bytes(x, x.kernel)
        for x in layers
        if isinstance(x, KernelCall) and isinstance(x.kernel, AppendKernel) and not x.into
        if sizes.symbols_of(*x.sizes, x.result.count) <= known
    }
    if not lengths:
        return list(layers)
    *starts, total = accumulate(lengths.values(), lambda a, b: a + b, initial=0)
    block, placed = _allocated(body, total + 1), dict[Layer, Layer]()
    for (call, length), start in zip(lengths.items(), starts, strict=True):
        span = f"{body.sizes.index(start)}, {body.sizes.index(length)}"
        part = text.index(f"hal.buffer.subspan<{block} : !hal.buffer>[{span}] : !hal.buffer")
        home = Value(call.result.type, (call.result.count,))
        like = body.typed(home.shape, call.kernel.results[0].element)
        name = text.index(f"hal.tensor.import consume {part} : !hal.buffer -> {like.sized_type}")
        body.buffers[home] = f"{part} : !hal.buffer"
        body.tensors[home], placed[call] = replace(like, name=name), replace(call, into=home)
    return [placed.get(x, x) for x in layers]


def _bytes(call: KernelCall, kernel: AppendKernel) -> sizes.Size:
    slots = sizes.ceil_quotient(call.size_of(kernel.room), _SLOTS_A_STEP) * _SLOTS_A_STEP
    return slots * call.size_of(kernel.batch, kernel.heads, *kernel.features) * width(kernel.type)


def _allocated(body: BodyWriter, size: sizes.Size) -> str:
    """From the device's allocator, whose cache serves every number of threads."""
    emit, index = body.text.index, body.sizes.index
    device = emit(f"hal.devices.get {index(0)} : !hal.device")
    allocator = emit(f"hal.device.allocator<{device} : !hal.device> : !hal.allocator")
    queues = emit("arith.constant -1 : i64")
    kind = emit('hal.memory_type<"HostVisible|DeviceLocal"> : i32')
    usage = emit('hal.buffer_usage<"Transfer|DispatchStorage|Mapping"> : i32')
    return emit(
        f"hal.allocator.allocate<{allocator} : !hal.allocator> affinity({queues}) type({kind}) "
        f"usage({usage}) : !hal.buffer{{{index(size)}}}"
    )
