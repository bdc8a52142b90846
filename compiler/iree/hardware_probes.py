"""A module of small loops, whose times tell a processor's caches and vector pipes."""

from ...models.kernels.processor import CACHE_LINE, Processor
from ..kernels.code import Code
from ..kernels.functions import fma
from .builder import MlirBuilder, MlirValue
from .executables import dispatch, executable_of
from .mlir import Operation

CACHE_SIZES = tuple(2**power for power in range(14, 25))
_LOADS = 2**20
_MULTIPLY_ADD_STEPS = 2**17
# With a count of lines that is three times a power of two, these visit every line once.
_FACTOR, _INCREMENT = 12 * 91_939 + 1, 7_919


def chase_name(cache_bytes: int) -> str:
    return f"chase_{cache_bytes}"


def multiply_name(chains: int) -> str:
    return f"multiply_{chains}"


def most_chains(processor: Processor) -> int:
    return processor.hardware.registers * 3 // 4


def probe(processor: Processor) -> Operation:
    """Each function takes one vector of ones."""
    codes = {chase_name(x): _chase(x, processor) for x in CACHE_SIZES}
    codes |= {multiply_name(x): _multiply(x, processor) for x in (1, most_chains(processor))}
    build, texts = MlirBuilder(), list[str]()
    ones, result = (MlirValue(name, (processor.lanes,), "f32") for name in ("%ones", ""))
    for name, code in codes.items():
        built = executable_of(code, f"{name}_loop", 1)
        results = dispatch(build, built, [ones] * len(built.inputs), [], [result])
        texts += [built.text, build.function(name, [ones], results, public=True)]
    return build.parse("".join(texts))


def _chase(cache_bytes: int, processor: Processor) -> Code:
    """Each load gives the next one's address, in an order that no prefetcher foresees.

    The lines fill three quarters of such a cache, so they fit it and outgrow one of half the size.
    """
    code, lines = Code(1, processor), cache_bytes * 3 // 4 // CACHE_LINE
    table = code.scratch(lines * CACHE_LINE, "i8")
    for line in code.range(0, lines):
        following = (code.index(line) * _FACTOR + _INCREMENT) % lines
        table.at(line * CACHE_LINE).to("i64").store(code.index(following * CACHE_LINE))
    place = code.variable(code.index(0))
    for _ in code.range(0, _LOADS):
        place.set(table.at(place.get()).to("i64").load())
    code.output("result0", "i64").store(place.get())
    return code


def _multiply(chains: int, processor: Processor) -> Code:
    """Within a chain each multiply-add waits for the last, so only more chains fill the pipes."""
    code = Code(1, processor)
    ones = code.input("ones", "f32").load(processor.lanes)
    sums = [code.variable(ones + float(chain)) for chain in range(chains)]
    for _ in code.range(0, _MULTIPLY_ADD_STEPS):
        for total in sums:
            total.set(fma(total.get(), ones, ones))
    code.output("result0", "f32").store(sum((x.get() for x in sums), ones))
    return code
