"""IREE's SPIR-V back end: for Metal on a Mac, or for Mesa's lavapipe to check results."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from ....compiler.iree.annotations import Annotations
from ....compiler.traits import Traits
from ....models.errors import BadInput
from ....models.gpu.hardware import GpuHardware
from ....models.gpu.scheme import GpuScheme
from ....models.gpu.space import GpuSpace
from ....models.platform import PartialPlatform, Platform
from ....models.signature import Signature
from ....system import host
from ....system.machine import Machine
from ...measuring.tools import HOST_TOOLS
from ..cpu.backend import CpuBackend
from ..cpu.target import CpuTarget
from ..iree_target import needs_machine
from . import attributes

_VULKAN_DRIVERS = Path("/usr/share/vulkan/icd.d")


class GpuBackend:
    configuration_pipeline = attributes.CONFIGURATION_PIPELINE
    processor = None

    def __init__(self, platform: Platform, user_flags: Sequence[str], emulate: bool) -> None:
        self.platform, self.user_flags = platform, user_flags
        self.space = GpuSpace(GpuHardware.model_validate(platform.hardware))
        self._emulate = emulate and host.apple_chip() is None
        self.device_flags = (
            attributes.vulkan_flags(self.space.hardware)
            if self._emulate
            else attributes.METAL_FLAGS
        )

    def recipes(self, traits: Traits) -> list[tuple[str, ...]]:
        others = [("channels-last", step) for step in ("named-convolutions", "im2col")]
        return [*others, ()] if traits.convolves else [()]

    def annotate(
        self, signature: Signature, scheme: GpuScheme, default: Annotations
    ) -> Annotations:
        return attributes.annotate(signature, scheme, default)

    def read_scheme(self, signature: Signature, annotations: Annotations) -> GpuScheme | None:
        return attributes.read_scheme(signature, annotations)

    def machine(self) -> Machine:
        if self._emulate:
            return _lavapipe()
        if host.apple_chip() != self.platform.device:
            raise needs_machine(
                f"a Mac with {self.platform.device}", host.apple_chip() or "no Apple chip"
            )
        # The tools wait for the GPU to finish before they stop their clock.
        return Machine(driver="metal", tools=HOST_TOOLS)

    def reference(self) -> CpuBackend:
        return self._cpu

    def cannot_check(self, annotations: Annotations) -> str | None:
        if self._emulate and attributes.pipeline_of(annotations) == "subgroup-reduce":
            return (
                "lavapipe's SIMD groups are 8 wide, not 32, so it cannot check a subgroup reduction"
            )
        return None

    @cached_property
    def _cpu(self) -> CpuBackend:
        return CpuBackend(CpuTarget.complete(PartialPlatform(threads=1)), self.user_flags)


def _lavapipe() -> Machine:
    driver = next(_VULKAN_DRIVERS.glob("lvp_icd*.json"), None)
    if driver is None:
        raise BadInput("emulating the GPU needs Debian's mesa-vulkan-drivers and libvulkan1")
    launcher = ("env", f"VK_ICD_FILENAMES={driver}")
    return Machine(driver="vulkan", tools=HOST_TOOLS, launcher=launcher, emulated=True)
