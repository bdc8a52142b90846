"""The `apple-m1` target: the CPU target with the description of a performance core."""

from ....models.cpu.hardware import CpuHardware
from ....models.platform import PartialPlatform, Platform
from ...ir import compiler
from ...system import host
from ..cpu.target import CpuTarget
from .chips import chip_for, llvm_name

_M1 = CpuHardware(
    name="apple-m1",
    architecture="aarch64",
    vector_bytes=16,
    registers=32,
    vector_pipes=4,
    l1_bytes=128 * 1024,
    l2_bytes=12 * 2**20,
)
_M1_PERFORMANCE_CORES = 4


class AppleCpuTarget(CpuTarget):
    @staticmethod
    def complete(asked: PartialPlatform) -> Platform:
        chip = chip_for(asked.device)
        here = chip == host.apple_chip()
        hardware = _M1.model_copy(
            update={"name": llvm_name(chip), **(host.data_caches() if here else {})}
        )
        if asked.hardware and asked.hardware.get("name") == hardware.name:
            hardware = CpuHardware.model_validate(asked.hardware)
        return Platform(
            target="apple-m1",
            device=chip,
            threads=asked.threads or (host.cores() if here else _M1_PERFORMANCE_CORES),
            compiler=asked.compiler or compiler.VERSION,
            hardware=hardware.to_json(),
        )
