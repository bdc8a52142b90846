"""Fixes the sizes that `--dim` names."""

import ast
import operator
from collections.abc import Callable, Mapping
from typing import Any

from ....models.errors import BadInput
from .graph import Graph

# Exporters write these for a size that has no name.
_NO_NAMES = ("", "?", "-1", "none")
_ARITHMETIC: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: int.__floordiv__,
}


def fix_sizes(graph: Graph, dims: Mapping[str, int]) -> None:
    """A size goes by its name, or by its place: `x.0` and `arg0.0` are the first of the input x.

    One that is named by an expression, such as `past + 1`, follows from the names in that.
    """
    every = _sizes([*graph.inputs, *graph.proto.output, *graph.proto.value_info])
    for size in every:
        if size.dim_value <= 0 and _key(size.dim_param) in _NO_NAMES and not _is_zero(size):
            size.Clear()
    places, offer = _places(graph)
    names = {_key(size.dim_param) for size in _sizes(graph.inputs) if size.dim_param}
    names |= {term for name in names for term in _terms(name)}
    values: dict[str, int] = {}
    for typed, value in dims.items():
        key = _key(typed)
        if key not in names and key not in places:
            known = f"it has {', '.join(offer)}" if offer else "all its sizes are fixed"
            raise BadInput(f"the model has no symbolic size {typed!r}; {known}", "dims")
        if key not in names and not (key := _key(places[_key(typed)].dim_param)):
            places[_key(typed)].dim_value = value
        elif values.setdefault(key, value) != value:
            raise BadInput(f"--dim gives {key} twice, with different values", "dims")
    for size in every:
        if size.dim_param and (value := _value(_key(size.dim_param), values)) is not None:
            size.dim_value = value


def _places(graph: Graph) -> tuple[dict[str, Any], list[str]]:
    """The inputs' open sizes by their places, and what to call each in a message."""
    places: dict[str, Any] = {}
    offer: list[str] = []
    for position, value in enumerate(graph.inputs):
        for axis, size in enumerate(_sizes([value])):
            if not size.HasField("dim_value"):
                places |= {f"arg{position}.{axis}": size, _key(f"{value.name}.{axis}"): size}
                offer.append(size.dim_param or f"{value.name}.{axis}")
    return places, list(dict.fromkeys(offer))


def _value(name: str, values: Mapping[str, int]) -> int | None:
    def evaluate(node: ast.expr | None) -> int | None:
        match node:
            case ast.Name():
                return values.get(node.id)
            case ast.Constant(value=int(number)):
                return number
            case ast.BinOp() if type(node.op) in _ARITHMETIC:
                left, right = evaluate(node.left), evaluate(node.right)
                return (
                    None if left is None or not right else _ARITHMETIC[type(node.op)](left, right)
                )
            case _:
                return None

    value = values[name] if name in values else evaluate(_expression(name))
    return value if value is not None and 0 <= value < 2**31 else None


def _terms(name: str) -> list[str]:
    expression = _expression(name)
    return [x.id for x in ast.walk(expression) if isinstance(x, ast.Name)] if expression else []


def _expression(name: str) -> ast.expr | None:
    try:
        return ast.parse(name, mode="eval").body
    except (SyntaxError, ValueError):
        return None


def _sizes(values: list[Any]) -> list[Any]:
    return [size for value in values for size in value.type.tensor_type.shape.dim]


def _is_zero(size: Any) -> bool:
    return size.HasField("dim_value") and size.dim_value == 0


def _key(name: str) -> str:
    return "".join(name.lower().split())
