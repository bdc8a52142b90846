"""The targets, by name."""

from collections.abc import Sequence

from pydantic import ValidationError

from ...models.errors import BadInput
from ...models.platform import PartialPlatform, Platform
from ...models.values import digest, first_problem
from .apple_m1.target import AppleCpuTarget
from .apple_m1_gpu.target import AppleGpuTarget
from .cpu.target import CpuTarget
from .snitch.target import SnitchTarget
from .target import LocalOptions, Target

TARGETS: dict[str, type[Target]] = {
    "cpu": CpuTarget,
    "apple-m1": AppleCpuTarget,
    "apple-m1-gpu": AppleGpuTarget,
    "snitch": SnitchTarget,
}


def resolve(asked: PartialPlatform, flags: Sequence[str] = ()) -> Platform:
    name = (asked.target or "cpu").lower()
    if name not in TARGETS:
        raise BadInput(f"unknown target {name!r}; choose from {', '.join(TARGETS)}", "target")
    device = asked.device.lower() if asked.device else None
    try:
        platform = TARGETS[name].complete(asked.model_copy(update={"device": device}))
    except ValidationError as error:
        raise BadInput(f"hardware.{first_problem(error)}", "platform.hardware") from None
    return platform.model_copy(update={"flags": digest(list(flags)) if flags else asked.flags})


def target_for(platform: Platform, options: LocalOptions | None = None) -> Target:
    return TARGETS[platform.target](platform, options or LocalOptions())
