"""What the two targets on the Snitch cluster share."""

from collections.abc import Mapping

from ....models.errors import BadInput
from ....models.platform import PartialPlatform, Platform
from ....models.values import Record
from ..target import Figure

_DEVICE = "snitch-cluster"


def cluster_platform(
    asked: PartialPlatform, target: str, compiler: str, hardware: type[Record]
) -> Platform:
    """Completes a platform. The cluster always uses its eight cores, so `threads` is no choice."""
    if asked.device not in (None, _DEVICE):
        raise BadInput(f"the only Snitch device is {_DEVICE}", "device")
    described = hardware.model_validate(asked.hardware or {}).to_json()
    return Platform(target=target, device=_DEVICE, threads=1, compiler=compiler, hardware=described)


def l1_figure(buffers: Mapping[str, int], limit: int) -> Figure:
    """The buffers end to end, and what is left of the budget."""
    used, start, bars = sum(buffers.values()), 0.0, list[tuple[str, str, float, float]]()
    for name, size in {**buffers, "free": max(limit - used, 0)}.items():
        bars.append(("L1", name, start, float(size)))
        start += size
    return Figure(f"L1 budget: {used:,} of {limit:,} bytes", "bytes", bars)
