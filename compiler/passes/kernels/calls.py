"""Writes the call of a layer's kernel."""

from collections.abc import Sequence

from ....models.kernels.processor import Processor
from ....models.kernels.scheme import KernelScheme
from ...iree.executables import dispatch, executable, packed
from ...iree.mlir import IrValue, Operation
from .axes import Subscript, leaves
from .fragments import Fragment
from .layer import Layer


def call_kernel(
    layer: Layer,
    ops: Sequence[Operation],
    subscript: Subscript | None,
    scheme: KernelScheme,
    processor: Processor,
) -> list[IrValue]:
    """With a subscript, the result can stand in for that of the last op.

    Where the kernel stores it in another order, a transpose follows. The next kernel reads
    through that, so it stays only if one of IREE's dispatches needs it.
    """
    kernel, operands, order = layer.kernel, layer.operands, layer.order
    fragment, built = Fragment(operands.tracer.sizes), executable(kernel, scheme, processor)
    build, arrays = fragment.build, packed(operands.arrays, kernel, scheme, processor)
    inputs = [
        build.blob(arrays[name]) if name in arrays else fragment.input(operands.inputs[name])
        for name in built.inputs
    ]
    numbers = [fragment.number(operands.sizes[position]) for position in built.sizes]
    shape = [axis.size for axis in order]
    stored = [fragment.dense(shape, x.element) for x in kernel.results]
    results = dispatch(build, built, inputs, numbers, stored)
    if subscript is not None:
        logical = leaves(*subscript)
        result = results[0] if logical == order else fragment.transposed(results[0], order, logical)
        results = [build.reshape(result, fragment.like(ops[-1].results[0]))]
    return fragment.inline(ops, results, built.text)
