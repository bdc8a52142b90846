"""What the GPU cost models know about a device. Another SPIR-V GPU is one more entry."""

from pydantic import Field

from ..platform import Name
from ..values import Record


class GpuHardware(Record):
    name: Name
    simd_width: int = Field(ge=1, le=128)
    most_threads: int = Field(ge=32, le=4096, description="In one workgroup.")
    most_workgroups: int = Field(ge=1, le=2**31, description="Along one axis of the grid.")
    shared_bytes: int = Field(ge=0, le=2**20)
    cores: int = Field(ge=1, le=1024)
    lanes: int = Field(ge=1, le=1024, description="Multiply-adds that a core starts in a cycle.")
    register_bytes: int = Field(ge=1024, le=2**24, description="Of one core.")
    thread_registers: int = Field(ge=16, le=1024, description="32-bit; any more are spilled.")
    saturating_groups: int = Field(ge=1, le=256, description="SIMD groups that keep a core busy.")
    cache_bytes: int = Field(ge=1024, le=2**32, description="The level that all cores share.")
    hertz: float = Field(ge=1e6, le=1e11)
    memory_bytes_a_second: float = Field(ge=1e6, le=1e14)


# The limits are those of IREE's Metal target. The rest are published third-party figures.
DEVICES = {
    "apple-m1": GpuHardware(
        name="apple-m1",
        simd_width=32,
        most_threads=1024,
        most_workgroups=65535,
        shared_bytes=32768,
        cores=8,
        lanes=128,
        register_bytes=208 * 1024,
        thread_registers=128,
        saturating_groups=24,
        cache_bytes=8 * 2**20,
        hertz=1.278e9,
        memory_bytes_a_second=67e9,
    ),
}
