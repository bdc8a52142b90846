"""How each instruction set multiplies and sums bytes, exactly."""

from ....models.kernels.processor import InstructionSetName
from . import neon, pmadd, portable, vnni
from .instruction_set import InstructionSet

INSTRUCTION_SETS: dict[InstructionSetName, InstructionSet] = {
    "vnni": vnni.INSTRUCTIONS,
    "pmadd": pmadd.INSTRUCTIONS,
    "pmaddubs": pmadd.FOR_SMALL_WEIGHTS,
    "sdot": neon.SDOT,
    "udot": neon.UDOT,
    "usdot": neon.USDOT,
    "smmla": neon.SMMLA,
    "usmmla": neon.USMMLA,
    "portable": portable.INSTRUCTIONS,
}
