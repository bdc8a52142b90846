"""IREE's LLVM back end, for one platform."""

from collections.abc import Sequence

from ....compiler.iree.annotations import Annotations
from ....compiler.iree.recipes.steps import KERNELS
from ....compiler.kernels.space import SpaceWithKernels
from ....compiler.traits import Traits
from ....models.cpu.hardware import CpuHardware
from ....models.cpu.scheme import CpuScheme
from ....models.cpu.space import CpuSpace
from ....models.errors import BadInput
from ....models.kernels.processor import Processor, instruction_set
from ....models.platform import Platform
from ....models.signature import Signature
from ....system import host
from ....system.machine import Machine
from ..iree_target import needs_machine
from . import attributes, devices
from .emulation import arm_emulator


class CpuBackend:
    configuration_pipeline = attributes.CONFIGURATION_PIPELINE

    def __init__(self, platform: Platform, user_flags: Sequence[str] = (), emulate: bool = False):
        self.platform, self.user_flags, self._emulate = platform, user_flags, emulate
        self.hardware = CpuHardware.model_validate(platform.hardware)
        iree = CpuSpace(self.hardware, platform.threads)
        self.space = SpaceWithKernels(iree, lambda: self.processor)
        self.device_flags = devices.device_flags(self.hardware)

    @property
    def processor(self) -> Processor:
        instructions = instruction_set(devices.features(self.hardware))
        return Processor(self.hardware, self.platform.threads, instructions)

    def recipes(self, traits: Traits) -> list[tuple[str, ...]]:
        return [(KERNELS,), ()] if traits.suits_kernels else [()]

    def annotate(
        self, signature: Signature, scheme: CpuScheme, default: Annotations
    ) -> Annotations:
        return attributes.annotate(signature, scheme, default)

    def read_scheme(self, signature: Signature, annotations: Annotations) -> CpuScheme | None:
        return attributes.read_scheme(signature, annotations)

    def machine(self) -> Machine:
        threads = self.platform.threads
        if self._emulate and self.hardware.architecture != host.architecture():
            return arm_emulator()
        if not self._is_native():
            present = host.apple_chip() or devices.host_hardware().name
            raise needs_machine(f"a machine with {self.platform.device}", present)
        if threads > host.cores():
            raise BadInput(f"cannot time {threads} threads on {host.cores()} cores", "threads")
        return Machine(driver="local-sync" if threads == 1 else "local-task")

    def reference(self) -> "CpuBackend":
        return self

    def cannot_check(self, annotations: Annotations) -> str | None:
        return None

    def _is_native(self) -> bool:
        """A timing holds for this very processor, or for a level of features that it has."""
        device = self.platform.device
        if device.startswith("apple-"):
            return device == host.apple_chip()
        level = device.startswith(("x86-64", "generic"))
        return (level or device == devices.host_hardware().name) and devices.runs_here(
            self.hardware
        )
