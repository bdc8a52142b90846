"""AVX2 and AVX-512 without VNNI: two products of 16-bit words in each lane.

`vpmaddubsw` would take bytes, but it saturates.
"""

from ..code import Value
from .instruction_set import InstructionSet

_BY_LANES = {4: "x86.sse2.pmadd.wd", 8: "x86.avx2.pmadd.wd", 16: "x86.avx512.pmaddw.d.512"}


def _multiply_add(sums: Value, inputs: Value, weights: Value) -> Value:
    return sums + sums.code.intrinsic(_BY_LANES[sums.lanes], [inputs, weights], like=sums)


INSTRUCTIONS = InstructionSet("i16", "i16", _multiply_add)
