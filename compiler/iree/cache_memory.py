"""Allocates the caches that a plain call of a decoder returns, in a block that later calls reuse.

IREE would allocate exactly what they take. That grows with each token, so no freed block would fit,
and faulting in new pages takes longer than all the rest of a call. This block's size changes only
every `_SLOTS_A_STEP` tokens.
"""

from collections.abc import Sequence
from itertools import accumulate

from ...models.elements import width
from ...models.kernels.append import AppendKernel
from ..graph import sizes
from ..graph.layers import KernelCall, Layer
from .hal_text import allocated, part_of
from .host_text import HostWriter

# So many slots also fill whole cache lines, which aligns each cache.
_SLOTS_A_STEP = 64


def cache_buffers(body: HostWriter, layers: Sequence[Layer]) -> dict[KernelCall, str]:
    """A part of the block for each append that has no buffer, if its sizes are known by now."""
    known, index = set(body.sizes.symbols), body.sizes.index
    lengths = {
        x: _bytes(x, x.kernel)
        for x in layers
        if isinstance(x, KernelCall) and isinstance(x.kernel, AppendKernel) and not x.into
        if sizes.symbols_of(*x.sizes, x.result.count) <= known
    }
    if not lengths:
        return {}
    *starts, total = accumulate(lengths.values(), lambda a, b: a + b, initial=0)
    block = allocated(body.text, index(total + 1))
    return {
        call: part_of(body.text, block, index(start), index(length))
        for (call, length), start in zip(lengths.items(), starts, strict=True)
    }


def _bytes(call: KernelCall, kernel: AppendKernel) -> sizes.Size:
    slots = sizes.ceil_quotient(call.size_of(kernel.room), _SLOTS_A_STEP) * _SLOTS_A_STEP
    return slots * call.size_of(kernel.batch, kernel.heads, *kernel.features) * width(kernel.type)
