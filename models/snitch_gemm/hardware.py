"""The GEMM kernel's limits. The cluster itself is described in `models.snitch.hardware`."""

from pydantic import Field

from ..values import Record

# A core keeps the sums of this many columns in registers, and has no code for fewer.
UNROLL = 8
# The kernel has an opening round, a hardware loop that runs at least once, and a closing round.
LEAST_DEPTH = 3
# Main memory is the upper half of a 32-bit address space.
MEMORY_BYTES = 2**31


class GemmHardware(Record):
    l1_bytes: int = Field(
        default=114_688,
        ge=1024,
        le=2**20,
        description="What the six tile buffers may take. The default is Myrtle's budget.",
    )
