"""Computes the terms that depend on constants alone, so that weights are laid out in NumPy."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...iree.dtypes import BUFFER_ELEMENTS, DTYPES
from ...iree.mlir import IrValue, Operation, children, ir, maker, symbol
from .axes import Axis, Unsupported, leaves
from .terms import Term

Array = NDArray[Any]

_SIGNED: dict[str, Callable[..., Array]] = {
    **dict.fromkeys(("addf", "addi"), np.add),
    **dict.fromkeys(("subf", "subi"), np.subtract),
    **dict.fromkeys(("mulf", "muli"), np.multiply),
    **dict.fromkeys(("maximumf", "maxsi"), np.maximum),
    **dict.fromkeys(("minimumf", "minsi"), np.minimum),
    **dict.fromkeys("extf truncf extsi trunci sitofp fptosi fptoui index_cast".split(), np.asarray),
    "divf": np.divide,
    "negf": np.negative,
    "andi": np.bitwise_and,
    "ori": np.bitwise_or,
    "xori": np.bitwise_xor,
    "shli": np.left_shift,
    "shrsi": np.right_shift,
    "select": np.where,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "roundeven": np.rint,
}
_UNSIGNED: dict[str, Callable[..., Array]] = {
    "extui": np.asarray,
    "uitofp": np.asarray,
    "shrui": np.right_shift,
    "divui": np.floor_divide,
    "remui": np.remainder,
}
_ORDERED = (np.equal, np.greater, np.greater_equal, np.less, np.less_equal)


def _or_unordered(compare: Callable[..., Array]) -> Callable[[Array, Array], Array]:
    return lambda a, b: compare(a, b) | np.isnan(a) | np.isnan(b)


# By MLIR's number for the predicate.
_COMPARISONS: dict[str, dict[int, Callable[..., Array]]] = {
    "cmpi": dict(
        enumerate((np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal))
    ),
    "cmpf": dict([*enumerate(_ORDERED, 1), *enumerate(map(_or_unordered, _ORDERED), 8)]),
}


def literal(value: IrValue) -> Array | float | None:
    """The contents of a constant: a number if all its elements are alike. It copies nothing."""
    attribute = _contents(maker(value))
    if isinstance(attribute, ir.DenseElementsAttr) and attribute.is_splat:
        attribute = attribute.get_splat_value()
    if isinstance(attribute, ir.IntegerAttr | ir.FloatAttr | ir.BoolAttr):
        return attribute.value
    if not isinstance(attribute, ir.DenseElementsAttr):
        return None
    return np.asarray(attribute) if str(value.type.element_type) in BUFFER_ELEMENTS else None


def _contents(op: Operation | None) -> Any:
    if op is not None and op.name == "util.global.load" and "is_immutable" in op.attributes:
        name = op.attributes["global"].value
        variable = next(
            x for x in children(op.parent.parent) if x.name == "util.global" and symbol(x) == name
        )
        known = "initial_value" in variable.attributes
        return variable.attributes["initial_value"] if known else None
    return op.attributes["value"] if op is not None and op.name == "arith.constant" else None


def evaluate(term: Term, order: Sequence[Axis]) -> Array:
    """A constant term's values, with a dimension for each axis of `order`."""
    values: dict[Term, Array] = {}
    with np.errstate(all="ignore"):
        for part in term.parts():
            computed = _evaluate(part, [values[arg] for arg in part.args], order)
            values[part] = np.asarray(computed).astype(DTYPES[part.type], copy=False)
    return np.broadcast_to(values[term], [axis.size for axis in order])


def _evaluate(term: Term, args: list[Array], order: Sequence[Axis]) -> Array:
    name, axes = term.op.rpartition(".")[2], leaves(term.axes)
    if name == "number":
        return np.array(term.detail)
    if name in ("read", "index"):
        if not set(axes) <= set(order):
            raise Unsupported
        sizes = [axis.size for axis in axes]
        array = term.detail if name == "read" else np.arange(np.prod(sizes, dtype=np.int64))
        arranged = array.reshape(sizes).transpose([axes.index(x) for x in order if x in axes])
        return np.expand_dims(arranged, [i for i, axis in enumerate(order) if axis not in axes])
    if name == "gather":
        return np.take(term.detail, np.ravel_multi_index(args, term.detail.shape, mode="clip"))
    if name in _UNSIGNED:
        return _UNSIGNED[name](*(x.view(f"u{x.itemsize}") for x in args))
    function = _SIGNED.get(name) or _COMPARISONS.get(name, {}).get(term.detail)
    if function is None or (name in ("extsi", "sitofp") and term.args[0].type == "i1"):
        raise Unsupported
    return function(*args)
