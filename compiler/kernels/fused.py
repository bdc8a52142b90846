"""Writes the code of a fused program: an epilogue, a mask, or the steps of a norm."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from math import inf

from ...models.elements import ElementType
from ...models.kernels.program import FusedProgram, FusedStep
from . import functions
from .code import Code, Index, Pointer, Register, digits, flat

Known = dict[int, Register]
"""The values of steps, by position."""

_OWN_FORMS: dict[str, Callable[..., Register]] = {
    "math.erf": functions.erf,
    "exp-nonpositive": functions.exp_nonpositive,
    "arith.maximumf": functions.maximum,
    "arith.minimumf": functions.minimum,
}
REDUCERS: dict[str, tuple[float, Callable[[Register, Register], Register]]] = {
    "sum": (0, Register.__add__),
    "max": (-inf, functions.maximum),
    "max-without-nan": (-inf, functions.larger),
    "min": (inf, functions.minimum),
}
"""For each reduction, where it starts and how it takes in a value."""
_OVERALL_LANES = 16


class Fused:
    """Make it before the loops: it evaluates there what no loop changes."""

    def __init__(self, code: Code, program: FusedProgram, name: str = "fused") -> None:
        self.code, self.program, self._name = code, program, name
        self.sizes = [code.extent(size) for size in program.loops]
        self.uniform: Known = {}
        steps = [step for step, loops in enumerate(program.varies) if not loops]
        self.uniform = self.evaluate(steps, [], 0)

    def store(self, row: Index, column: Index, lanes: int, sums: Mapping[str, Register]) -> None:
        """Writes some lanes of the result, from what the kernel computed for them."""
        [result] = self.program.results
        position = [*digits(row, self.sizes[:-1]), column]
        value = self.evaluate([result], position, lanes, self.given(sums))[result]
        self.result(0).at(row * self.sizes[-1] + column).store(value.broadcast(lanes))

    def prefetch(self, row: Index, column: Index, columns: int) -> None:
        """Asks for what `store` will touch there, of all that is as large as the result."""
        program, whole = self.program, tuple(range(len(self.sizes)))
        reads = (x for x in program.steps if x.op == "read")
        large = [self._operand(x) for x in reads if program.operands[x.number].layout == whole]
        for start in (self.result(0), *large):
            start.at(row * self.sizes[-1] + column).prefetch(columns)

    def result(self, number: int) -> Pointer:
        element = self.program.steps[self.program.results[number]].type
        return self.code.output(f"result{number}", element)

    def given(self, sums: Mapping[str, Register]) -> Known:
        return {i: sums[step.op] for i, step in enumerate(self.program.steps) if step.op in sums}

    def evaluate(
        self,
        steps: Sequence[int],
        position: Sequence[Index],
        lanes: int,
        known: Known | None = None,
        valid_lanes: Index | None = None,
    ) -> Known:
        """These steps and all that they use. Operands are read no further than `valid_lanes`."""
        values = self.uniform | (known or {})

        def value_of(number: int) -> Register:
            if number not in values:
                step = self.program.steps[number]
                if step.op == "read":
                    values[number] = self._read(step, position, lanes, valid_lanes)
                elif step.op == "lookup":
                    start = self._looked_up(step, [value_of(arg) for arg in step.args])
                    values[number] = start.at(position[-1]).load(lanes)
                else:
                    values[number] = self._compute(step, [value_of(arg) for arg in step.args])
            return values[number]

        for step in steps:
            value_of(step)
        return values

    def _read(
        self, step: FusedStep, position: Sequence[Index], lanes: int, valid_lanes: Index | None
    ) -> Register:
        layout = self.program.operands[step.number].layout
        offset = flat([position[i] for i in layout], [self.sizes[i] for i in layout])
        start = self._operand(step).at(offset)
        if len(self.sizes) - 1 not in layout:
            return start.load()
        return start.load(lanes) if valid_lanes is None else start.load_first(valid_lanes, lanes)

    def _looked_up(self, step: FusedStep, offsets: list[Register]) -> Pointer:
        """The offsets are data, so they are kept within the operand."""
        extents = self.program.operand_extents(self.program.operands[step.number])
        offset, last = self.code.index(sum(offsets)), self.code.extent(*extents) - self.sizes[-1]
        return self._operand(step).at(offset.apply("arith.minui", last))

    def _compute(self, step: FusedStep, args: list[Register]) -> Register:
        if step.op == "literal":
            return self.code.constant(step.number, step.type)
        if step.op == "scalar":
            return self.code.input(f"{self._name}_scalars", "f32").at(step.number).load()
        if step.op.startswith("overall-"):
            return self._overall(step)
        if step.op in _OWN_FORMS and step.type == "f32":
            lanes = max(arg.lanes for arg in args)
            return _OWN_FORMS[step.op](*(arg.broadcast(lanes) for arg in args))
        if step.op in ("arith.fptosi", "arith.fptoui") and step.type == "i8":
            # Models pass unsigned bytes through the signed conversion, too.
            return args[0].apply("arith.fptosi", to="i32").apply("arith.trunci", to="i8")
        predicate = step.number if step.op.startswith("arith.cmp") else None
        return self.code.elementwise(step.op, args, step.type, predicate)

    def _overall(self, step: FusedStep) -> Register:
        operand, kind = self.program.operands[step.number], step.op.removeprefix("overall-")
        count = self.code.extent(*self.program.operand_extents(operand))
        source = self._operand(step)
        return reduced(
            self.code, [kind], count, _OVERALL_LANES, lambda at, n: [source.at(at).load(n)]
        )[0]

    def _operand(self, step: FusedStep) -> Pointer:
        return self.code.input(f"{self._name}{step.number}", step.type)


def vectors(code: Code, count: Index, lanes: int) -> Iterator[tuple[Index, int]]:
    """Loops that cover so many elements exactly: each one's start, and its lanes."""
    whole = count // lanes * lanes
    yield from ((start, lanes) for start in code.range(0, whole, lanes))
    if isinstance(count, int):
        yield from [(whole, count % lanes)] * bool(count % lanes)
        return
    while lanes > 1:
        lanes = max(lanes // 4, 1)
        done, whole = whole, count // lanes * lanes
        yield from ((start, lanes) for start in code.range(done, whole, lanes))


def reduced(
    code: Code,
    kinds: Sequence[str],
    count: Index,
    lanes: int,
    terms: Callable[[Index, int], Sequence[Register]],
    element: ElementType = "f32",
) -> list[Register]:
    """Several reductions in one pass. `terms` gives a vector for each, from a start and lanes."""
    reducers = [REDUCERS[kind] for kind in kinds]
    totals = [code.variable(code.constant(start, element, lanes)) for start, _ in reducers]
    for at, used in vectors(code, count, lanes):
        for total, (start, combine), term in zip(totals, reducers, terms(at, used), strict=True):
            term = term.broadcast(used)
            if used < lanes:
                term = term.shuffle(term.like(start), [min(lane, used) for lane in range(lanes)])
            total.set(combine(total.get(), term))
    return [across(x.get(), combine) for x, (_, combine) in zip(totals, reducers, strict=True)]


def across(vector: Register, combine: Callable[[Register, Register], Register]) -> Register:
    """A vector's lanes, combined into one."""
    while (half := vector.lanes // 2) > 0:
        vector = combine(*(vector.shuffle(vector, range(x, x + half)) for x in (0, half)))
    return vector.first_lane()
