"""AVX2 and AVX-512 without VNNI: two products of 16-bit words in each lane.

`vpmaddubsw` takes bytes, but saturates unless one operand is small: a 4-bit code, or a
weight within -64 and 64.
"""

from ..registers import Register
from .instruction_set import InstructionSet

_OF_WORDS = {4: "x86.sse2.pmadd.wd", 8: "x86.avx2.pmadd.wd", 16: "x86.avx512.pmaddw.d.512"}
_OF_BYTES = {
    4: "x86.ssse3.pmadd.ub.sw.128",
    8: "x86.avx2.pmadd.ub.sw",
    16: "x86.avx512.pmaddubs.w.512",
}


def _multiply_add(sums: Register, inputs: Register, weights: Register) -> Register:
    products = sums.code.intrinsic(_OF_WORDS[sums.lanes], [inputs, weights], like=sums)
    return (sums + products).settled()


def _multiply_add_small(sums: Register, inputs: Register, weights: Register) -> Register:
    pairs = _byte_pairs(sums, inputs, weights)
    return _multiply_add(sums, pairs, pairs.like(1))


def _add_code_products(sums: Register, inputs: Register, codes: Register) -> Register:
    """Each lane holds two 16-bit sums, in which sixteen products of 15 and 127 fit."""
    return (sums.bitcast("i16") + _byte_pairs(sums, codes, inputs)).bitcast("i32")


def _code_sums(sums: Register) -> Register:
    words = sums.bitcast("i16")
    return _multiply_add(sums.like(0), words, words.like(1))


def _byte_pairs(sums: Register, unsigned: Register, signed: Register) -> Register:
    return sums.code.intrinsic(_OF_BYTES[sums.lanes], [unsigned, signed], like=sums.bitcast("i16"))


INSTRUCTIONS = InstructionSet("i16", "i16", _multiply_add, _add_code_products, _code_sums, cost=1.5)
FOR_SMALL_WEIGHTS = InstructionSet(
    "u8", "i8", _multiply_add_small, _add_code_products, _code_sums, cost=2.25, spare_registers=3
)
