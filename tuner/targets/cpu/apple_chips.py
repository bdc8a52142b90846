"""Apple's chips: their names, and the platform of their performance cores."""

import re

from ....compiler.iree import compiler
from ....models.cpu.hardware import CpuHardware
from ....models.errors import BadInput
from ....models.platform import PartialPlatform, Platform
from ....system import host

_CHIP = re.compile(r"apple-([am])(\d{1,2})[xz]?(-[a-z]{1,8})?")
# The A14 has the cores of the M1, the A15 those of the M2, and the A18 those of the M4.
_M_GENERATION_OF_A = {14: 1, 15: 2, 16: 2, 17: 3}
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


def chip_for(device: str | None) -> str:
    """Returns the chip that was asked for, else this Mac's, else the M1."""
    chip = (host.apple_chip() or "apple-m1") if device in (None, "host") else device
    if not _CHIP.fullmatch(chip):
        raise BadInput(f"{chip} is no Apple chip, as apple-m3-pro and apple-a18-pro are", "device")
    return chip


def llvm_name(chip: str) -> str:
    """Returns the M generation with the chip's cores. Later ones run the code of the M4."""
    series, number, _ = _CHIP.findall(chip)[0]
    generation = int(number)
    if series == "a":
        generation = _M_GENERATION_OF_A.get(generation, 4 if generation > 17 else 1)
    return f"apple-m{min(max(generation, 1), 4)}"


def apple_platform(asked: PartialPlatform) -> Platform:
    """Fills in a platform for an Apple chip, from this Mac if it is that chip."""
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
