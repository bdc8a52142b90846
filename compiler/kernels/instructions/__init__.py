"""How each instruction set multiplies and sums bytes, exactly."""

from ....models.kernels.processor import InstructionSetName
from . import pmadd, portable, sdot, vnni
from .instruction_set import InstructionSet

INSTRUCTION_SETS: dict[InstructionSetName, InstructionSet] = {
    "vnni": vnni.INSTRUCTIONS,
    "pmadd": pmadd.INSTRUCTIONS,
    "pmaddubs": pmadd.FOR_SMALL_WEIGHTS,
    "sdot": sdot.INSTRUCTIONS,
    "portable": portable.INSTRUCTIONS,
}
