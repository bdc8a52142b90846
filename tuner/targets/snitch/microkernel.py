"""Lowers one core's share of a tile to Snitch assembly with xDSL, and checks what it computes."""

from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
from xdsl.context import Context
from xdsl.dialects import get_all_dialects
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.riscv import riscv_code
from xdsl.interpreter import Interpreter
from xdsl.interpreters import register_implementations
from xdsl.interpreters.utils.ptr import TypedPtr
from xdsl.parser import Parser
from xdsl.transforms.arith_add_fastmath import AddArithFastMathFlagsPass
from xdsl.transforms.test_lower_linalg_to_snitch import TEST_LOWER_LINALG_TO_SNITCH_PASSES
from xdsl.utils.exceptions import DiagnosticException

from ....models.errors import TiletuneError

_PASSES = (AddArithFastMathFlagsPass(), *TEST_LOWER_LINALG_TO_SNITCH_PASSES)
# The interpreter runs values, not registers.
_FIRST_NOT_INTERPRETED = "snitch-allocate-registers"


class LoweringError(TiletuneError):
    pass


@dataclass(frozen=True)
class Microkernel:
    assembly: str
    correct: bool


@lru_cache(maxsize=1024)
def lower(rows: int, columns: int, depth: int) -> Microkernel:
    module, correct = Parser(_context(), _linalg(rows, columns, depth)).parse_module(), False
    try:
        for step in _PASSES:
            if step.name == _FIRST_NOT_INTERPRETED:
                correct = _computes_product(module, rows, columns, depth)
            step.apply(_context(), module)
    except (DiagnosticException, IndexError, NotImplementedError) as error:
        raise LoweringError(f"xDSL cannot lower {rows}x{columns}x{depth}: {error}"[:400]) from None
    return Microkernel(riscv_code(module), correct)


def _computes_product(module: ModuleOp, rows: int, columns: int, depth: int) -> bool:
    random = np.random.default_rng(0)
    a, b, c = map(random.standard_normal, ((rows, depth), (columns, depth), (rows, columns)))
    pointers = [TypedPtr[float].new_float64(x.ravel().tolist()) for x in (a, b, c)]
    interpreter = Interpreter(module)
    register_implementations(interpreter, _context())
    interpreter.call_op("kernel", tuple(pointer.raw for pointer in pointers))
    return np.allclose(pointers[2].get_list(c.size), (c + a @ b.T).ravel(), 1e-12, 1e-12)


@cache
def _context() -> Context:
    context = Context()
    for name, dialect in get_all_dialects().items():
        context.register_dialect(name, dialect)
    return context


def _linalg(rows: int, columns: int, depth: int) -> str:
    a, b, c = (
        f"memref<{x}x{y}xf64>" for x, y in ((rows, depth), (columns, depth), (rows, columns))
    )
    maps = ", ".join(f"affine_map<(m, n, k) -> ({dims})>" for dims in ("m, k", "n, k", "m, n"))
    return f"""
func.func public @kernel(%a: {a}, %b: {b}, %c: {c}) {{
  linalg.generic {{
    indexing_maps = [{maps}], iterator_types = ["parallel", "parallel", "reduction"]
  }} ins(%a, %b : {a}, {b}) outs(%c : {c}) {{
  ^bb0(%x: f64, %y: f64, %sum: f64):
    %product = arith.mulf %x, %y : f64
    %next = arith.addf %sum, %product : f64
    linalg.yield %next : f64
  }}
  func.return
}}"""
