"""The seven sums of weights that Strassen's variant multiplies by.

They lie as [pair of panels, product, tap, half depth, column]. Those of constant f32 and int8
weights are made when the model is built. For others, the kernel makes one pair's at a time.
"""

import numpy as np

from ....models.kernels.description import stored_type
from ....models.kernels.matmul import Matmul
from ..code import Code, Index, Pointer, Register, flat
from ..family import Arrays
from ..functions import combinations
from ..register_tile import Prefetch
from .layout import strassen_depth, sums_weights_as_it_runs, widens_floats
from .summands import Summands

# For each product, how much it takes of the quarters 11, 12, 21 and 22.
_OF_WEIGHTS = np.array(
    [
        [1, 0, 0, 0],
        [0, 1, 0, -1],
        [-1, 0, 1, 0],
        [0, 0, 0, 1],
        [1, 0, 0, 1],
        [1, 1, 0, 0],
        [0, 0, 1, 1],
    ]
)
PRODUCTS = len(_OF_WEIGHTS)


def pack_sums(arrays: Arrays, kernel: Matmul, columns: int, operands: Summands) -> Arrays:
    weights = arrays["weights"].reshape(-1, kernel.fixed_columns)
    padded = np.pad(weights, [(0, 0), (0, -kernel.fixed_columns % (2 * columns))])
    split = padded.reshape(kernel.taps, 2, kernel.fixed_depth // 2, -1, 2, columns)
    quarters = split.transpose(3, 1, 4, 0, 2, 5).reshape(split.shape[3], 4, -1)
    sums = np.zeros((len(quarters), PRODUCTS, quarters.shape[2]), operands.dtype)
    for product, quarter in zip(*np.nonzero(_OF_WEIGHTS), strict=True):
        sums[:, product] += operands.dtype(_OF_WEIGHTS[product, quarter]) * quarters[:, quarter]
    return operands.pack(sums.reshape(len(sums), -1, columns), weights)


class WeightSums:
    """A part is one block, `depth` deep, of one product."""

    def __init__(
        self, code: Code, kernel: Matmul, operands: Summands, depth: int, columns: int, lanes: int
    ) -> None:
        self._code, self._kernel, self._columns, self._lanes = code, kernel, columns, lanes
        self._parts = PRODUCTS * strassen_depth(kernel) // depth
        self._steps = depth // operands.step_depth
        self._are_stored = not sums_weights_as_it_runs(kernel)
        if self._are_stored:
            self._sums = operands.weights(code)
        else:
            self._sums = code.scratch(self._parts * depth * columns, "f32")

    def prepare(self, panels: Index) -> None:
        """Makes the sums of one pair of panels, unless they are stored."""
        if self._are_stored:
            return
        code, columns, half = self._code, self._columns, self._kernel.fixed_depth // 2
        whole, rest = divmod(self._kernel.fixed_columns, 2 * columns)
        for is_last in code.either(code.index(panels).compare("==", whole) if rest else None):
            there = rest if is_last else 2 * columns
            for step in code.range(0, half):
                for at in range(0, columns, self._lanes):
                    quarters = [
                        self._load(2 * panels + side, step + row, at, there - side * columns - at)
                        for row in (0, half)
                        for side in (0, 1)
                    ]
                    for product, value in enumerate(combinations(_OF_WEIGHTS, quarters)):
                        self._sums.at((product * half + step) * columns + at).store(value)

    def part(self, panels: Index, part: Index) -> Pointer:
        number = flat([panels if self._are_stored else 0, part], [1, self._parts])
        return self._sums.at(number * (self._steps * self._columns))

    def prefetch(self, panels: Index, part: Index, tile: Index, tiles: int) -> Prefetch:
        """One tile's share of the next part, or of the next pair of 16-bit panels."""
        if widens_floats(self._kernel):
            start, a_step = self._narrow_panel(2 * panels + 2), 8 * self._columns
            ahead = Prefetch(start, -(-a_step // (PRODUCTS * tiles)))
            return ahead.after((part * tiles + tile) * self._steps)
        start = self.part(panels, part).at(self._steps * self._columns)
        return Prefetch(start, -(-4 * self._columns // tiles)).after(tile * self._steps)

    def _load(self, panel: Index, step: Index, column: int, count: int) -> Register:
        """A vector of the weights themselves. Lanes from `count` on are 0."""
        code, lanes = self._code, self._lanes
        if count <= 0:
            return code.constant(0, "f32", lanes)
        if widens_floats(self._kernel):
            source = self._narrow_panel(panel).at(step * self._columns + column)
            return source.load(lanes).apply("arith.extf", to="f32")
        offset = step * self._kernel.fixed_columns + panel * self._columns + column
        source = code.input("weights", "f32").at(offset)
        return source.load_first(count, lanes) if count < lanes else source.load(lanes)

    def _narrow_panel(self, panel: Index) -> Pointer:
        """16-bit weights are stored as for the direct variant."""
        weights = self._code.input("weights", stored_type(self._kernel.weights))
        return weights.at(panel * (self._kernel.fixed_depth * self._columns))
