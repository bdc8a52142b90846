"""Apple's chips by name."""

import re

from ....models.errors import BadInput
from ...system import host

_CHIP = re.compile(r"apple-m(\d{1,2})(-[a-z]{1,8})?")


def chip_for(device: str | None) -> str:
    """The chip that was asked for, else this Mac's, else the M1."""
    chip = (host.apple_chip() or "apple-m1") if device in (None, "host") else device
    if not _CHIP.fullmatch(chip):
        raise BadInput(f"{chip} is no Apple chip, as apple-m1 and apple-m3-pro are", "device")
    return chip


def llvm_name(chip: str) -> str:
    """LLVM names generations only. Later ones than it knows run the code of its latest."""
    generation = int(chip.split("-")[1].removeprefix("m"))
    return f"apple-m{min(max(generation, 1), 4)}"
