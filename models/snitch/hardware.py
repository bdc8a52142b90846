"""The Snitch cluster. The constants hold for both Snitch targets; the L1 budget is Quidditch's."""

from pydantic import Field

from ..values import Record

CORES = 8
WORD_BYTES = 8
# The DMA engine moves one 512-bit line a cycle at best.
LINE_WORDS = 8
BANKS = 32
# A multiply-add that needs the result of another starts four cycles after it.
FMA_LATENCY = 4
# xDSL interleaves up to this many columns, to hide that latency.
MOST_INTERLEAVED = 7


class SnitchHardware(Record):
    l1_bytes: int = Field(
        default=100_000,
        ge=1024,
        le=2**24,
        description="What --iree-quidditch-l1-memory-bytes allows.",
    )
