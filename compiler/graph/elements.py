"""The types of a graph's elements, and what each scalar operation computes in NumPy.

Operations have the names of MLIR's `arith` and `math` dialects, as a kernel's fused steps do. An
operation's name says how it treats a sign, so a type's sign only decides which one is chosen.
"""

import importlib
from collections.abc import Callable, Sequence
from typing import Any, Literal, cast

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from ...models.elements import ElementType

Array = NDArray[Any]
Type = ElementType | Literal["u8", "u16", "u32", "u64"]

DTYPES: dict[Type, np.dtype[Any]] = {
    "i1": np.dtype(np.bool_),
    "i4": np.dtype(ml_dtypes.int4),
    "index": np.dtype(np.int64),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    **{
        cast(Type, f"{kind}{bits}"): np.dtype(f"{kind}{bits // 8}")
        for kind, widths in (("i", (8, 16, 32, 64)), ("u", (8, 16, 32, 64)), ("f", (16, 32, 64)))
        for bits in widths
    },
}
_TYPES: dict[np.dtype[Any], Type] = {dtype: name for name, dtype in DTYPES.items()}

INTEGER_PREDICATES = {"==": 0, "!=": 1, "<": 2, "<=": 3, ">": 4, ">=": 5}
"""MLIR's numbers for signed comparisons. The unsigned orderings are 4 more."""
FLOAT_PREDICATES = {"==": 1, ">": 2, ">=": 3, "<": 4, "<=": 5, "!=": 13, "unordered": 14}


def type_of(dtype: np.dtype[Any]) -> Type | None:
    return _TYPES.get(dtype)


def signless(kind: Type) -> ElementType:
    return cast(ElementType, kind.replace("u", "i"))


def is_floating(kind: Type) -> bool:
    return "f" in kind


def is_unsigned(kind: Type) -> bool:
    return kind.startswith("u") or kind == "i1"


def bits(kind: Type) -> int:
    return 64 if kind == "index" else int(kind.lstrip("bfiu"))


def limits(kind: Type) -> tuple[float, float]:
    """The lowest and the highest number of a type."""
    if is_floating(kind):
        return -np.inf, np.inf
    half = 2 ** (bits(kind) - 1)
    return (0, 2 * half - 1) if is_unsigned(kind) else (-half, half - 1)


def compute(op: str, kind: Type, args: Sequence[Array], predicate: int | None = None) -> Array:
    """Raises KeyError for an operation that NumPy cannot compute."""
    name = op.rpartition(".")[2]
    if name == "cmpi" and predicate is not None:
        function, unsigned = _INTEGER_COMPARISONS[predicate], predicate > INTEGER_PREDICATES[">="]
    elif name == "cmpf" and predicate is not None:
        function, unsigned = _FLOAT_COMPARISONS[predicate], False
    elif name == "bitcast":
        return args[0].view(DTYPES[kind])
    else:
        function, unsigned = _UNSIGNED.get(name) or _SIGNED[name], name in _UNSIGNED
    if name in ("extsi", "sitofp") and args[0].dtype == np.bool_:
        args = [-args[0].astype(np.int8)]
    with np.errstate(all="ignore"):
        result = np.asarray(function(*(_with_sign(x, unsigned) for x in args)))
        if kind == "i1" and result.dtype != np.bool_:
            result = result & 1
        if name.startswith("fpto") and bits(kind) < 64:
            result = result.astype(np.int64)
        return result.astype(DTYPES[kind], copy=False)


def _with_sign(array: Array, unsigned: bool) -> Array:
    if array.dtype.kind not in "iu":
        return array
    return array.view(f"{'u' if unsigned else 'i'}{array.itemsize}")


def _erf(x: Array) -> Array:
    return importlib.import_module("scipy.special").erf(x)


def _fma(a: Array, b: Array, c: Array) -> Array:
    return a.astype(np.float64) * b + c


def _quotient(a: Array, b: Array) -> Array:
    return (a - np.fmod(a, b)) // b


def _rsqrt(x: Array) -> Array:
    return 1 / np.sqrt(x)


def _unordered(a: Array, b: Array) -> Array:
    return np.isnan(a) | np.isnan(b)


def _or_unordered(compare: Callable[..., Array]) -> Callable[[Array, Array], Array]:
    return lambda a, b: compare(a, b) | _unordered(a, b)


_SIGNED: dict[str, Callable[..., Array]] = {
    **dict.fromkeys(("addf", "addi"), np.add),
    **dict.fromkeys(("subf", "subi"), np.subtract),
    **dict.fromkeys(("mulf", "muli"), np.multiply),
    **dict.fromkeys(("maximumf", "maxsi"), np.maximum),
    **dict.fromkeys(("minimumf", "minsi"), np.minimum),
    **dict.fromkeys(("exp", "exp-nonpositive"), np.exp),
    **dict.fromkeys("extf truncf extsi trunci sitofp fptosi fptoui index_cast".split(), np.asarray),
    **{x: getattr(np, x) for x in "sqrt floor ceil log log1p expm1 tanh sin cos".split()},
    "maxnumf": np.fmax,
    "minnumf": np.fmin,
    "divf": np.divide,
    "divsi": _quotient,
    "remsi": np.fmod,
    "negf": np.negative,
    "absf": np.abs,
    "andi": np.bitwise_and,
    "ori": np.bitwise_or,
    "xori": np.bitwise_xor,
    "shli": np.left_shift,
    "shrsi": np.right_shift,
    "select": np.where,
    "roundeven": np.rint,
    "rsqrt": _rsqrt,
    "atan": np.arctan,
    "erf": _erf,
    "fma": _fma,
}
_UNSIGNED: dict[str, Callable[..., Array]] = {
    "extui": np.asarray,
    "uitofp": np.asarray,
    "shrui": np.right_shift,
    "divui": np.floor_divide,
    "remui": np.remainder,
    "maxui": np.maximum,
    "minui": np.minimum,
}
_ORDERINGS = (np.less, np.less_equal, np.greater, np.greater_equal)
_INTEGER_COMPARISONS = dict(enumerate((np.equal, np.not_equal, *_ORDERINGS, *_ORDERINGS)))
_ORDERED = (np.equal, np.greater, np.greater_equal, np.less, np.less_equal)
_FLOAT_COMPARISONS: dict[int, Callable[..., Array]] = {
    **dict(enumerate(_ORDERED, 1)),
    **dict(enumerate(map(_or_unordered, (*_ORDERED, np.not_equal)), 8)),
    FLOAT_PREDICATES["unordered"]: _unordered,
}
