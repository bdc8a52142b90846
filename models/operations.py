"""What a dispatch computes, in the words and sizes of the model that it comes from."""

import re
from math import prod

from .kernels.families import Attention, Channelwise, Kernel, Matmul, Rows, Window
from .kernels.program import typical
from .signature import Signature


def operation_text(signature: Signature) -> str:
    """Such as `convolution 3x3 stride 2, 64 to 128 channels, out 28x28`."""
    if signature.kernel:
        return _of_kernel(signature.kernel)
    if signature.windows:
        taps = _sizes(*(signature.sizes[loop] for loop in signature.windows))
        result = signature.result
        return f"{signature.family} {taps}, out {_sizes(*result.shape)} {result.type}"
    return signature.summary


def operation_in(name: str | None) -> str | None:
    """What IREE spells out in a dispatch's name, for one that has no signature."""
    spelled = re.search(r"dispatch_\d+_(.+)", name or "")
    return spelled[1].replace("_", " ") if spelled else None


def _of_kernel(kernel: Kernel) -> str:
    match kernel:
        case Matmul():
            return _of_product(kernel)
        case Channelwise():
            name = "max pooling" if kernel.operation == "max" else kernel.name
            out = _outputs(typical(kernel.images), kernel.windows)
            return f"{name} {_filter(kernel.windows)}, {kernel.channels} channels, out {out}"
        case Attention():
            keys, queries, _ = kernel.sizes
            heads = f"{kernel.repeats} head{'s' * (kernel.repeats > 1)} of {kernel.depth}"
            return f"attention, {heads}, {queries} queries x {keys} keys"
        case Rows():
            return f"{kernel.name} {_sizes(*kernel.sizes[:2])}"


def _of_product(kernel: Matmul) -> str:
    weights = "" if kernel.weights == "f32" else f", {kernel.weights} weights"
    if not kernel.windows:
        batch = [kernel.repeats] if kernel.repeats > 1 else []
        return f"matmul {_sizes(*batch, *kernel.sizes)}{weights}"
    name = "transposed convolution" if kernel.phases > 1 else "convolution"
    channels = f"{kernel.groups * kernel.depth} to {kernel.groups * kernel.columns} channels"
    groups = f" in {kernel.groups} groups" if kernel.groups > 1 else ""
    out = _outputs(typical(kernel.batch, kernel.rows), kernel.windows)
    return f"{name} {_filter(kernel.windows)}, {channels}{groups}, out {out}{weights}"


def _filter(windows: tuple[Window, ...]) -> str:
    strides = [window.stride for window in windows]
    stride = _sizes(*(strides if len(set(strides)) > 1 else strides[:1]))
    return _sizes(*(x.taps for x in windows)) + (f" stride {stride}" if prod(strides) > 1 else "")


def _outputs(images: int, windows: tuple[Window, ...]) -> str:
    return _sizes(*([images] if images > 1 else []), *(window.outputs for window in windows))


def _sizes(*sizes: int) -> str:
    return "x".join(map(str, sizes))
