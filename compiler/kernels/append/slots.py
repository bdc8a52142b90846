"""Writes a cache in one pass, and computes its new tokens from where their operands lie.

for each head and block of slots in this workgroup's share:
    copy those of the past
    compute those of the new tokens
    zero the rest
"""

from ....models.elements import width
from ....models.kernels.append import NEW_TOKENS, AppendKernel
from ....models.kernels.processor import Processor
from ....models.kernels.scheme import KernelScheme
from ..code import Code, digits, size_product
from ..copies import BLOCK_BYTES, bits_of, vector_lanes
from ..fused import Fused, vectors
from ..registers import Index
from ..sharing import share_of


def generate(code: Code, kernel: AppendKernel, scheme: KernelScheme, processor: Processor) -> None:
    new, bits = Fused(code, kernel.new, NEW_TOKENS), bits_of(kernel.type)
    heads, count = new.sizes[: kernel.token_loop], new.sizes[kernel.token_loop]
    *parts, columns = new.sizes[kernel.token_loop + 1 :]
    features, lanes = code.extent(*kernel.features), vector_lanes(scheme, kernel.type)
    copied, room = code.extent(kernel.copied), code.extent(kernel.room)
    slots = code.least(code.extent(kernel.slots), room)
    block = code.most(BLOCK_BYTES // width(kernel.type) // code.most(features, 1), 1)
    loops, [result] = [size_product(heads), (slots + (block - 1)) // block], kernel.new.results

    for unit in share_of(code, size_product(loops)):
        head, number = digits(unit, loops)
        first, start = number * block, _start(code, kernel, head)
        end = code.least(first + block, slots)
        target = new.result(0).at((head * room + first) * features)
        source = code.input("past", bits).at((head * copied + first) * features)
        kept = code.most(code.least(code.least(start, copied), end) - first, 0)
        for at, used in vectors(code, kept * features, lanes):
            target.at(at).store(source.at(at).load(used))
        for slot in code.range(code.most(start, first), code.least(start + count, end)):
            for part in code.range(0, size_product(parts)):
                row = target.at((slot - first) * features + part * columns)
                position = [*digits(head, heads), slot - start, *digits(part, parts)]
                for at, used in vectors(code, columns, scheme.tile_columns):
                    value = new.evaluate([result], [*position, at], used)[result]
                    row.at(at).store(value.broadcast(used))
        written = code.least(code.most(start + count, first), end)
        for at, used in vectors(code, (end - written) * features, lanes):
            target.at((written - first) * features + at).store(code.constant(0, bits, used))


def _start(code: Code, kernel: AppendKernel, head: Index) -> Index:
    """One outside the past counts as its end, so that a faulty call overwrites nothing."""
    past = code.extent(kernel.past)
    if not kernel.has_starts:
        return past
    given = code.input("starts", "i64").at(head // code.extent(kernel.heads)).load()
    return given.apply("arith.minui", past)
