"""From the products of queries and keys to scores, and which keys a mask hides.

A key is hidden if the mask gives it a bias of minus infinity. Many models write the lowest finite
number instead. That hides a key only from a query that sees another one, and only so long as no
score comes near that size by itself.
"""

from math import inf

from ....models.kernels.program import FusedProgram, FusedStep
from ..code import Code
from ..fused import Fused
from ..registers import Index, Register

_HIDING_BIAS, _LEAST_VISIBLE_SCORE = -1e38, -1e37
_PASSING_A_BIAS_ON = ("arith.addf", "arith.select", "arith.maximumf", "spread")


class Scores:
    """Make it before the loops. Vectors run along the program's last loop."""

    def __init__(self, code: Code, program: FusedProgram, key_loop: int) -> None:
        self._code, self._fused = code, Fused(code, program, "scores")
        [self._result] = program.results
        self._products, biases = _products_and_biases(program)
        self.has_mask = any(key_loop in program.varies[x] for x in biases)

    def of(self, position: list[Index], products: Register, valid: Index | None = None) -> Register:
        """Scaled and masked. The mask is read for `valid` lanes alone."""
        return self._evaluated(
            position, products.lanes, self._fused.given({"sums": products}), valid
        )

    def bias(self, position: list[Index], lanes: int, valid: Index | None = None) -> Register:
        """What the mask alone makes of a score."""
        zeros = dict.fromkeys(self._products, self._code.constant(0, "f32", lanes))
        return self._evaluated(position, lanes, zeros, valid)

    def prefetch(self, position: list[Index], lanes: int) -> None:
        """Asks for the mask there. Its keys lie too far apart for the hardware to foresee them."""
        self._fused.prefetch_operands(position, lanes)

    def _evaluated(
        self, position: list[Index], lanes: int, known: dict[int, Register], valid: Index | None
    ) -> Register:
        values = self._fused.evaluate([self._result], position, lanes, known, valid)
        return values[self._result].broadcast(lanes)


def hides_all(bias: Register, highest_score: Register) -> Register:
    """Whether no lane has any weight, given a score that its query is known to have."""
    sees_another = highest_score.compare(">", _LEAST_VISIBLE_SCORE)
    limit = sees_another.select(highest_score.like(_HIDING_BIAS), -inf)
    return in_all_lanes(bias.compare("<=", limit))


def in_all_lanes(condition: Register) -> Register:
    return condition.code.op("llvm.intr.vector.reduce.and", [condition], "i1", 0)


def along_keys(program: FusedProgram) -> FusedProgram | None:
    """The program for one query, with the keys as its last loop. None if a mask has them apart."""
    key, query = len(program.loops) - 2, len(program.loops) - 1
    layouts = [tuple(loop for loop in x.layout if loop != query) for x in program.operands]
    if any(key in layout[:-1] for layout in layouts):
        return None

    def for_one(step: FusedStep) -> FusedStep:
        if (step.op, step.number) == ("position", query):
            return FusedStep(op="literal", type=step.type)
        return step.model_copy(update={"op": "gather"}) if step.op == "lookup" else step

    pairs = zip(program.operands, layouts, strict=True)
    return FusedProgram(
        loops=program.loops[:-1],
        operands=tuple(x.model_copy(update={"layout": layout}) for x, layout in pairs),
        steps=tuple(map(for_one, program.steps)),
        results=program.results,
        sizes=program.sizes,
    )


def _products_and_biases(program: FusedProgram) -> tuple[set[int], set[int]]:
    """The steps that a score is summed or selected from: those of the products, and the rest."""
    of_products: list[bool] = []
    for step in program.steps:
        of_products.append(step.op == "sums" or any(of_products[x] for x in step.args))
    products, biases, pending = set[int](), set[int](), list(program.results)
    while pending:
        step = program.steps[number := pending.pop()]
        chosen_by_products = step.op == "arith.select" and of_products[step.args[0]]
        if not of_products[number]:
            biases.add(number)
        elif step.op in _PASSING_A_BIAS_ON and not chosen_by_products:
            pending += step.args
        else:
            products.add(number)
    return products, biases
