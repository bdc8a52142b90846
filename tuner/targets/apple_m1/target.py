"""The `apple-m1` target: the CPU target with the description of a performance core."""

from ....models.platform import PartialPlatform, Platform
from ..cpu.apple_chips import apple_platform
from ..cpu.target import CpuTarget


class AppleCpuTarget(CpuTarget):
    @staticmethod
    def complete(asked: PartialPlatform) -> Platform:
        return apple_platform(asked)
