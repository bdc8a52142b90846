"""What a dispatch computes, in the words and sizes of the model that it comes from."""

import re

from .kernels.description import sizes_text
from .signature import Signature


def operation_text(signature: Signature) -> str:
    """Such as `convolution 3x3 stride 2, 64 to 128 channels, out 28x28`."""
    if signature.kernel:
        return signature.kernel.text
    if signature.windows:
        taps = sizes_text(*(signature.sizes[loop] for loop in signature.windows))
        result = signature.result
        return f"{signature.family} {taps}, out {sizes_text(*result.shape)} {result.type}"
    return signature.summary


def operation_in(name: str | None) -> str | None:
    """What IREE spells out in a dispatch's name, for one that has no signature."""
    spelled = re.search(r"dispatch_\d+_(.+)", name or "")
    return spelled[1].replace("_", " ") if spelled else None
