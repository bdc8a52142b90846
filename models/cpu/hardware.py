"""What the CPU cost models know about a processor."""

from typing import Annotated, Literal

from pydantic import Field

from ..platform import Name
from ..values import Record

Feature = Annotated[str, Field(pattern=r"^[+-][a-z0-9][a-z0-9_.-]{0,31}$")]
CacheBytes = Annotated[int, Field(ge=1024, le=2**32)]


class CpuHardware(Record):
    name: Name = Field(description="The processor, as LLVM names it.")
    architecture: Literal["x86_64", "aarch64"]
    vector_bytes: Literal[16, 32, 64]
    registers: Literal[16, 32]
    vector_pipes: int = Field(
        default=2, ge=1, le=8, description="Vector operations started in a cycle."
    )
    l1_bytes: CacheBytes = 32 * 1024
    l2_bytes: CacheBytes = 512 * 1024
    features: tuple[Feature, ...] = Field(
        default=(), max_length=256, description="How this machine differs from the named processor."
    )

    @property
    def can_mask(self) -> bool:
        """NEON has no masked loads, so IREE leaves its partial tiles to scalar code."""
        return self.architecture == "x86_64"
