"""What a kernel's generator and its cost model know about the machine."""

from dataclasses import dataclass
from typing import Literal

from ..cpu.hardware import CpuHardware
from .description import KernelDescription

CACHE_LINE = 64
InstructionSetName = Literal[
    "vnni", "pmadd", "pmaddubs", "sdot", "udot", "usdot", "smmla", "usmmla", "portable"
]
_LEAST_LANES = 4
BYTES_A_STEP = {
    **dict.fromkeys(("pmadd", "portable"), 2),
    **dict.fromkeys(("vnni", "pmaddubs", "sdot", "udot", "usdot"), 4),
    **dict.fromkeys(("smmla", "usmmla"), 8),
}


def instruction_set(features: frozenset[str]) -> InstructionSetName:
    """The best way to multiply bytes, from a processor's features as LLVM names them."""
    wide = "avx512f" in features
    if "avx512vnni" in features or ("avxvnni" in features and not wide):
        return "vnni"
    if "avx512bw" in features or ("avx2" in features and not wide):
        return "pmadd"
    if "dotprod" in features:
        return "smmla" if "i8mm" in features else "sdot"
    return "portable"


@dataclass(frozen=True)
class Processor:
    hardware: CpuHardware
    threads: int
    instructions: InstructionSetName
    """Derived from the hardware's name and features, so it is no part of a platform's key."""

    @property
    def lanes(self) -> int:
        """How many 32-bit values a vector register holds."""
        return self.hardware.vector_bytes // 4

    @property
    def multiplies_by_lane(self) -> bool:
        """Whether a product can take one operand from any lane of a register, as on NEON."""
        return self.hardware.architecture == "aarch64"

    @property
    def has_spare_adders(self) -> bool:
        """Whether vectors are added in pipes of their own, while all multipliers are busy."""
        return self.hardware.name in ("znver3", "znver4", "znver5")

    def lanes_for(self, columns: int) -> int:
        """The lanes of the narrowest register that holds so many columns, or of the widest."""
        return min(self.lanes, max(_LEAST_LANES, 1 << (columns - 1).bit_length()))

    def is_large(self, kernel: KernelDescription) -> bool:
        """Whether its tensors outgrow half the second cache, so that fetching them ahead pays."""
        return kernel.memory_bytes > self.hardware.l2_bytes // 2

    @property
    def bytes_a_step(self) -> int:
        """How many products of any two bytes one instruction adds to each lane."""
        return BYTES_A_STEP[self.instructions]
