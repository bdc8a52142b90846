"""Norms, softmax and quantization: one pass over a row for each level of reductions."""

from ....models.kernels.processor import Processor
from ....models.kernels.program import REDUCTIONS, FusedProgram
from ....models.kernels.rows import Rows
from ....models.kernels.scheme import KernelScheme
from ..code import Code, ceil_div, digits, size_product
from ..fused import Fused, Known, reduced, vectors
from ..registers import Index, Register
from ..sharing import share_of
from .schemes import SPAN, is_cut_into_spans


def generate(code: Code, kernel: Rows, scheme: KernelScheme, processor: Processor) -> None:
    """A tile's rows take turns, so that one computes while another's reduction ends."""
    program, fused, height = kernel.program, Fused(code, kernel.program), scheme.tile_rows
    if is_cut_into_spans(kernel) and not code.band:
        return _write_spans(fused, scheme.tile_columns)
    ahead = height if processor.is_large(kernel) else 0
    start, end = code.own_rows(code.extent(*program.loops[:-1]))
    for tile in share_of(code, (end - start) // height):
        first = start + tile * height
        rows = [_RowPasses(fused, first + i, scheme.tile_columns, ahead) for i in range(height)]
        for reductions in _levels(program):
            for row in rows:
                row.reduce(reductions)
        for row in rows:
            row.write_results()
    return None


def _write_spans(fused: Fused, lanes: int) -> None:
    code, (*rows, columns) = fused.code, fused.sizes
    loops = [size_product(rows), ceil_div(columns, SPAN)]
    for unit in share_of(code, size_product(loops)):
        row, span = digits(unit, loops)
        for at, used in vectors(code, code.least(SPAN, columns - span * SPAN), lanes):
            fused.store(row, span * SPAN + at, used, {})


class _RowPasses:
    """The row stays in the first-level cache, so each pass computes its terms anew.

    Only the first pass waits for memory, so the second asks for the row that lies `ahead`, if any.
    """

    def __init__(self, fused: Fused, row: Index, lanes: int, ahead: int) -> None:
        self._fused, self._program, self._row, self._lanes = fused, fused.program, row, lanes
        self._ahead, self._passes_done = ahead, 0
        self._position, self._columns = digits(row, fused.sizes[:-1]), fused.sizes[-1]
        self._scalars: Known = {}
        self._saved: int | None = None
        """An exponential, which waits in the result's memory because it is slow to compute."""

    def reduce(self, reductions: list[int]) -> None:
        steps = [self._program.steps[reduction] for reduction in reductions]
        terms = [step.args[0] for step in steps]
        self._evaluate_scalars(terms)
        saving = self._worth_saving(terms)

        def terms_at(column: Index, lanes: int) -> list[Register]:
            values = self._evaluate(terms, column, lanes)
            if saving is not None:
                self._fused.result_at(self._row, column).store(values[saving])
            return [values[term] for term in terms]

        kinds, code = [_kind(self._program, x) for x in reductions], self._fused.code
        totals = reduced(code, kinds, self._columns, self._lanes, terms_at, steps[0].type)
        self._scalars.update(zip(reductions, totals, strict=True))
        self._saved = self._saved if saving is None else saving
        self._passes_done += 1

    def write_results(self) -> None:
        self._evaluate_scalars(list(self._program.results))
        for number, result in enumerate(self._program.results):
            if not self._program.is_vector(result):
                self._fused.result(number).at(self._row).store(self._scalars[result])
                continue
            for column, lanes in vectors(self._fused.code, self._columns, self._lanes):
                value = self._evaluate([result], column, lanes)[result]
                self._fused.result_at(self._row, column, number).store(value)

    def _evaluate(self, steps: list[int], column: Index, lanes: int) -> Known:
        if self._ahead and self._passes_done == 1:
            self._fused.prefetch(self._row + self._ahead, column, lanes)
        known = dict(self._scalars)
        if self._saved is not None:
            known[self._saved] = self._fused.result_at(self._row, column).load(lanes)
        return self._fused.evaluate(steps, [*self._position, column], lanes, known)

    def _evaluate_scalars(self, users: list[int]) -> None:
        """Before a pass, what it needs that is the same for the whole row."""
        needed = sorted(self._program.needed_for(users))
        scalars = [step for step in needed if not self._program.is_vector(step)]
        self._scalars = self._fused.evaluate(scalars, self._position, 0, self._scalars)

    def _worth_saving(self, terms: list[int]) -> int | None:
        program, result = self._program, self._program.results[0]
        if self._saved is not None or not program.is_vector(result):
            return None
        twice = program.needed_for(terms) & program.needed_for([result])
        exponentials = (x for x in sorted(twice) if "exp" in program.steps[x].op)
        fitting = (x for x in exponentials if program.steps[x].type == program.steps[result].type)
        return next(filter(program.is_vector, fitting), None)


def _kind(program: FusedProgram, reduction: int) -> str:
    """A softmax's maximum may pass over a NaN, which its sum then spreads. That is quicker."""
    op, ops = program.steps[reduction].op, [x.op for x in program.steps if x.op in REDUCTIONS]
    summed = (program.steps[x.args[0]].op for x in program.steps if x.op == "sum")
    is_softmax = ops == ["max", "sum"] and "exp-nonpositive" in summed
    return "max-without-nan" if op == "max" and is_softmax else op


def _levels(program: FusedProgram) -> list[list[int]]:
    """The reductions, grouped so that each group has one type and needs only those before it."""
    depths: list[int] = []
    levels: dict[tuple[int, str], list[int]] = {}
    for position, step in enumerate(program.steps):
        depths.append(max((depths[arg] for arg in step.args), default=0) + (step.op in REDUCTIONS))
        if step.op in REDUCTIONS:
            levels.setdefault((depths[-1], step.type), []).append(position)
    return [levels[depth] for depth in sorted(levels)]
