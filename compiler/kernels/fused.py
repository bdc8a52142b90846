"""Writes the code of a fused program: an epilogue, a mask, or the steps of a norm."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from math import inf

from ...models.elements import ElementType, is_float, width
from ...models.kernels.program import FusedProgram, FusedStep
from . import functions
from .code import Code, digits, flat, size_product
from .costs import widest_fused
from .registers import Index, Pointer, Register

Known = dict[int, Register]
"""The values of steps, by position."""

_OWN_FORMS: dict[str, Callable[..., Register]] = {
    "math.erf": functions.erf,
    "exp-nonpositive": functions.exp_nonpositive,
    "arith.maximumf": functions.maximum,
    "arith.minimumf": functions.minimum,
}
_REDUCERS: dict[str, tuple[float, Callable[[Register, Register], Register]]] = {
    "sum": (0, Register.__add__),
    "max": (-inf, functions.maximum),
    "max-without-nan": (-inf, functions.larger),
    "min": (inf, functions.minimum),
}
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
        [result], most = self.program.results, widest_fused(self.program, self.code.processor)
        for first in range(0, lanes, most):
            used, at = min(most, lanes - first), column + first
            if first:
                self.code.settle(())
            picks = range(first, first + used)
            own = {n: x.shuffle(x, picks) if x.lanes > used else x for n, x in sums.items()}
            own = {n: x.pinned() for n, x in own.items()} if first else own
            value = self.evaluate([result], [*self._position_of(row), at], used, self.given(own))
            self.result_at(row, at).store(value[result].broadcast(used))

    def prefetch(self, row: Index, column: Index, columns: int) -> None:
        """Asks for what `store` will touch there, of all that is as large as the result."""
        program, whole = self.program, tuple(range(len(self.sizes)))
        reads = (x for x in program.steps if x.op == "read")
        large = [self._operand(x) for x in reads if program.operands[x.number].layout == whole]
        if not self.code.is_middle("result0"):
            self.result_at(row, column).prefetch(columns)
        for start in large:
            start.at(row * self.sizes[-1] + column).prefetch(columns)

    def prefetch_operands(self, position: Sequence[Index], lanes: int) -> None:
        """Asks for what `evaluate` will read there of the operands that span the last two loops."""
        last = (len(self.sizes) - 2, len(self.sizes) - 1)
        for step in self.program.steps:
            if step.op == "read" and self.program.operands[step.number].layout[-2:] == last:
                self._element(step, position).prefetch(lanes + 1)

    def result(self, number: int) -> Pointer:
        element = self.program.steps[self.program.results[number]].type
        return self.code.output(f"result{number}", element)

    def result_at(self, row: Index, column: Index, number: int = 0) -> Pointer:
        """An element of a result that varies along the last loop."""
        if (part := self.program.part) is None:
            return self.result(number).at(row * self.sizes[-1] + column)
        rows = size_product(self.sizes[part.loop : -1])
        outer, inner = (row, 0) if rows == 1 else (row // rows, row % rows)
        return self.result(0).at(outer * part.total + inner * self.sizes[-1] + column + part.start)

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
                    values[number] = _loaded(start.at(position[-1]), lanes, valid_lanes)
                elif step.op == "gather" and (byte := self._byte_offset(step)) is not None:
                    values[number] = self._at_each(step, value_of(byte))
                elif step.op == "position":
                    values[number] = self._position(step.number, position, lanes)
                elif step.op == "spread":
                    values[number] = value_of(step.args[0]).broadcast(lanes)
                else:
                    values[number] = self._compute(step, [value_of(arg) for arg in step.args])
            return values[number]

        for step in steps:
            value_of(step)
        return values

    def _position_of(self, row: Index) -> list[Index]:
        """A row's place in the loops, with a division only where some step tells two apart.

        Of neighbouring loops that all steps take together, the innermost counts for all.
        """
        program, sizes = self.program, self.sizes[:-1]
        leaves = (x for x, step in zip(program.varies, program.steps, strict=True) if not step.args)
        layouts = [*(x.layout for x in program.operands), *map(sorted, leaves)]
        for pair in pairwise(range(len(sizes))):
            if all(pair in pairwise(x) or set(pair).isdisjoint(x) for x in layouts):
                outer, inner = pair
                sizes[outer], sizes[inner] = 1, sizes[outer] * sizes[inner]
        return digits(row, sizes)

    def _read(
        self, step: FusedStep, position: Sequence[Index], lanes: int, valid_lanes: Index | None
    ) -> Register:
        start = self._element(step, position)
        if len(self.sizes) - 1 not in self.program.operands[step.number].layout:
            return start.load()
        return _loaded(start, lanes, valid_lanes)

    def _element(self, step: FusedStep, position: Sequence[Index]) -> Pointer:
        layout = self.program.operands[step.number].layout
        offset = flat([position[i] for i in layout], [self.sizes[i] for i in layout])
        return self._operand(step).at(offset)

    def _position(self, loop: int, position: Sequence[Index], lanes: int) -> Register:
        first = self.code.index(position[loop])
        if loop < len(self.sizes) - 1:
            return first
        return self.code.constants(range(lanes), "i64") + first

    def _looked_up(self, step: FusedStep, offsets: list[Register]) -> Pointer:
        """The offsets are data, so they are kept within the operand."""
        offset = self.code.index(sum(offsets))
        return self._operand(step).at(_within(offset, self._elements(step) - self.sizes[-1]))

    def _byte_offset(self, step: FusedStep) -> int | None:
        """The step that gives a gather's offset, if that is a byte, which needs no bound."""
        offset, steps = self.program.steps[step.args[0]], self.program.steps
        is_byte = offset.op == "arith.extui" and steps[offset.args[0]].type == "i8"
        return (
            offset.args[0]
            if is_byte and self.program.operands[step.number].elements == 256
            else None
        )

    def _at_each(self, step: FusedStep, offsets: Register) -> Register:
        code, start = self.code, self._operand(step)

        def element(offset: Register) -> Register:
            wide = offset if offset.element == "i64" else offset.apply("arith.extui", to="i64")
            return start.at(wide).load()

        if not offsets.lanes:
            return element(offsets)
        places = (f"static_position = array<i64: {lane}>" for lane in range(offsets.lanes))
        lanes = (code.op("vector.extract", [offsets], offsets.element, 0, x) for x in places)
        return code.op("vector.from_elements", list(map(element, lanes)), step.type, offsets.lanes)

    def _elements(self, step: FusedStep) -> Index:
        return self.code.extent(*self.program.operand_extents(self.program.operands[step.number]))

    def _compute(self, step: FusedStep, args: list[Register]) -> Register:
        if step.op == "literal":
            return self.code.constant(step.number, step.type)
        if step.op == "scalar":
            return self.code.input(f"{self._name}_scalars", "f32").at(step.number).load()
        if step.op == "size":
            return self.code.index(self.code.extent(self.program.sizes[step.number]))
        if step.op == "gather":
            return self._at_each(step, _within(args[0], self._elements(step) - 1))
        if step.op == "arith.bitcast":
            return self.code.op("llvm.bitcast", args, step.type, args[0].lanes)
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
        count, kind = self._elements(step), step.op.removeprefix("overall-")
        source = self._operand(step)
        return reduced(
            self.code, [kind], count, _OVERALL_LANES, lambda at, n: [source.at(at).load(n)]
        )[0]

    def _operand(self, step: FusedStep) -> Pointer:
        return self.code.input(f"{self._name}{step.number}", step.type)


def _loaded(start: Pointer, lanes: int, valid_lanes: Index | None) -> Register:
    return start.load(lanes) if valid_lanes is None else start.load_first(valid_lanes, lanes)


def _within(offset: Register, last: Index) -> Register:
    """LLVM could drop the bound on an offset that is undefined, as one made from a NaN is."""
    defined = offset.code.op("llvm.freeze", [offset], "i64", offset.lanes)
    return defined.apply("arith.minui", last)


def reducer(
    kind: str, element: ElementType
) -> tuple[float, Callable[[Register, Register], Register]]:
    """Where a reduction starts, and how it takes in a value. Integers have a sign."""
    if is_float(element) or kind == "sum":
        return _REDUCERS[kind]
    half = 2 ** (8 * width(element) - 1)
    return -half if kind == "max" else half - 1, lambda a, b: a.apply(f"arith.{kind}si", b)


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
    reducers = [reducer(kind, element) for kind in kinds]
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
