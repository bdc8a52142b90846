"""The targets, by name."""

from collections.abc import Sequence
from pkgutil import resolve_name

from pydantic import ValidationError

from ...compiler.generator_version import generator_version
from ...models.errors import BadInput
from ...models.platform import PartialPlatform, Platform
from ...models.values import digest, first_problem
from .target import LocalOptions, Target

# Imported on first use: each brings its own compiler.
TARGETS = {
    "cpu": "cpu.target:CpuTarget",
    "apple-m1": "apple_m1.target:AppleCpuTarget",
    "apple-m1-gpu": "apple_m1_gpu.target:AppleGpuTarget",
    "snitch": "snitch.target:SnitchTarget",
    "snitch-gemm": "snitch_gemm.target:GemmTarget",
}


def resolve(asked: PartialPlatform, flags: Sequence[str] = ()) -> Platform:
    name = (asked.target or "cpu").lower()
    if name not in TARGETS:
        raise BadInput(f"unknown target {name!r}; choose from {', '.join(TARGETS)}", "target")
    device = asked.device.lower() if asked.device else None
    try:
        platform = _target_type(name).complete(asked.model_copy(update={"device": device}))
    except ValidationError as error:
        raise BadInput(f"hardware.{first_problem(error)}", "platform.hardware") from None
    flags_digest = digest(list(flags)) if flags else asked.flags
    return with_own_generator(platform.model_copy(update={"flags": flags_digest}))


def with_own_generator(platform: Platform) -> Platform:
    """A stored job, or a worker, may name another version than this installation can run."""
    generates = _target_type(platform.target).generates_kernels
    return platform.model_copy(update={"generator": generator_version() if generates else None})


def target_for(platform: Platform, options: LocalOptions | None = None) -> Target:
    return _target_type(platform.target)(with_own_generator(platform), options or LocalOptions())


def _target_type(name: str) -> type[Target]:
    return resolve_name(f"{__package__}.{TARGETS[name]}")
