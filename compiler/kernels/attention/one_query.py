"""Attention for one query, as a decoder has for each new token. Vectors run along the depth.

for each head in this workgroup's share:
    for each block of keys:
        scores = keys x query, scaled and masked
        weights = exp(scores - running maximum)
        sums = sums * the change in the maximum + weights x values
    divide, and the epilogue
"""

from ....models.kernels.attention import Attention
from ..code import Code, Index, Register, digits
from ..functions import exp_nonpositive, fma, larger
from ..fused import reduced, vectors
from ..sharing import share_of
from .heads import LOWEST, Heads

_BLOCK_KEYS = 256
# As many sums as keep two multiply-add units busy.
_SUM_VECTORS = 8


def suits(kernel: Attention) -> bool:
    """Whether the keys and the values have their depth innermost."""
    depth = len(kernel.heads) + 2
    return kernel.key_layout[-1:] + kernel.value_layout[-1:] == (depth, depth + 1)


class OneQuery:
    def __init__(self, code: Code, kernel: Attention, lanes: int) -> None:
        self.code, self.kernel, self.lanes, self.heads = code, kernel, lanes, Heads(code, kernel)
        self.scores = code.scratch(_BLOCK_KEYS, "f32")
        self.sums = code.scratch(kernel.value_depth, "f32")

    def write(self) -> None:
        code, heads, value_depth = self.code, self.heads, self.kernel.value_depth
        for unit in share_of(code, code.extent(*self.kernel.heads)):
            head = digits(unit, heads.sizes)
            maximum, total = (code.variable(code.constant(x, "f32")) for x in (LOWEST, 0))
            for depth, used in vectors(code, value_depth, self.lanes):
                self.sums.at(depth).store(code.constant(0, "f32", used))
            for first in code.range(0, heads.keys, _BLOCK_KEYS):
                count, before = code.least(_BLOCK_KEYS, heads.keys - first), maximum.get()
                for key in code.range(0, count):
                    self.scores.at(key).store(score := self._score(head, first + key))
                    maximum.set(larger(maximum.get(), score))
                factor = exp_nonpositive((before - maximum.get()).broadcast(1)).first_lane()
                total.set(fma(total.get(), factor, self._soften(count, maximum.get())))
                self._multiply_values(head, first, count, factor)
            share = heads.share(total.get())
            for depth, used in vectors(code, value_depth, 4 * self.lanes):
                heads.store(head, 0, depth, self.sums.at(depth).load(used) * share)

    def _score(self, head: list[Index], key: Index) -> Register:
        query, row = self.heads.element("queries", head), self.heads.element("keys", head, key=key)

        def products(depth: Index, lanes: int) -> list[Register]:
            return [query.at(depth).load(lanes) * row.at(depth).load(lanes)]

        [total] = reduced(self.code, ["sum"], self.kernel.depth, 2 * self.lanes, products)
        return self.heads.scores([*head, key, 0], total.broadcast(1)).first_lane()

    def _soften(self, count: Index, maximum: Register) -> Register:
        """Turns the block's scores into weights, and returns their sum."""

        def weights(key: Index, lanes: int) -> list[Register]:
            found = exp_nonpositive(self.scores.at(key).load(lanes) - maximum)
            self.scores.at(key).store(found)
            return [found]

        return reduced(self.code, ["sum"], count, self.lanes, weights)[0]

    def _multiply_values(
        self, head: list[Index], first: Index, count: Index, factor: Register
    ) -> None:
        code = self.code
        for depth, used in vectors(code, self.kernel.value_depth, _SUM_VECTORS * self.lanes):
            sums = code.variable(self.sums.at(depth).load(used) * factor)
            for key in code.range(0, count):
                values = self.heads.element("values", head, key=first + key, depth=depth)
                sums.set(fma(values.load(used), self.scores.at(key).load(), sums.get()))
            self.sums.at(depth).store(sums.get())
