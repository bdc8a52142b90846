"""Depthwise convolutions and pools."""

from ....models.kernels.channelwise import Channelwise
from ....models.kernels.processor import Processor
from ....models.kernels.scheme import KernelScheme
from ..code import Code
from ..family import Family
from . import pixels, planes, pooled_planes, schemes


def _generate(code: Code, kernel: Channelwise, scheme: KernelScheme, processor: Processor) -> None:
    by_plane = planes if kernel.operation == "weighted" else pooled_planes
    (by_plane if kernel.planar else pixels).generate(code, kernel, scheme, processor)


FAMILY = Family[Channelwise](
    generate=_generate, tiles=schemes.tiles, work=schemes.work, violation=schemes.violation
)
