"""Computes the terms that depend on constants alone, so that weights are laid out in NumPy."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...ir.dtypes import DTYPES
from ...ir.mlir import IrValue, ir, maker, walk
from .axes import Axis, Unsupported, leaves
from .terms import Term

Array = NDArray[Any]

_SIGNED: dict[str, Callable[..., Array]] = {
    **dict.fromkeys(("addf", "addi"), operator.add),
    **dict.fromkeys(("subf", "subi"), operator.sub),
    **dict.fromkeys(("mulf", "muli"), operator.mul),
    **dict.fromkeys(("maximumf", "maxsi"), np.maximum),
    **dict.fromkeys(("minimumf", "minsi"), np.minimum),
    **dict.fromkeys("extf truncf extsi trunci sitofp fptosi fptoui index_cast".split(), np.asarray),
    "divf": operator.truediv,
    "negf": operator.neg,
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
    "shli": operator.lshift,
    "shrsi": operator.rshift,
    "select": np.where,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "roundeven": np.rint,
}
_UNSIGNED: dict[str, Callable[..., Array]] = {
    "extui": np.asarray,
    "uitofp": np.asarray,
    "shrui": operator.rshift,
    "divui": operator.floordiv,
    "remui": operator.mod,
}
# By MLIR's number for the predicate. Those of floats are the ordered ones.
_COMPARISONS = {
    "cmpi": dict(enumerate((operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge))),
    "cmpf": dict(enumerate((operator.eq, operator.gt, operator.ge, operator.lt, operator.le), 1)),
}


def literal(value: IrValue) -> Array | float | None:
    """The contents of a constant: a number if all its elements are alike. It copies nothing."""
    op = maker(value)
    if op is not None and op.name == "util.global.load" and "is_immutable" in op.attributes:
        name, variables = op.attributes["global"].value, walk(op.parent.parent, "util.global")
        op = next(x for x in variables if x.attributes["sym_name"].value == name)
        attribute = op.attributes["initial_value"] if "initial_value" in op.attributes else None
    else:
        attribute = op.attributes["value"] if op and op.name == "arith.constant" else None
    if isinstance(attribute, ir.DenseElementsAttr) and attribute.is_splat:
        attribute = attribute.get_splat_value()
    if isinstance(attribute, ir.IntegerAttr | ir.FloatAttr | ir.BoolAttr):
        return attribute.value
    if not isinstance(attribute, ir.DenseElementsAttr):
        return None
    element = str(value.type.element_type)
    # The bindings show no buffer for packed bits, or for a type that Python's buffers lack.
    return np.asarray(attribute) if element in DTYPES and element not in ("i1", "bf16") else None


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
