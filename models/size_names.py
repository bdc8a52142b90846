"""The names of dynamic sizes, some of which are expressions such as `past + 1`."""

import ast
import operator
from collections.abc import Callable, Mapping, Sequence

from .errors import BadInput

_ARITHMETIC: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: int.__floordiv__,
}
CACHED = "_cached"
"""Ends the name of a cache's length, where the model gives it that of the encoder's output."""


def key_of(name: str) -> str:
    """Equal for names that differ in spaces and letter case alone."""
    return "".join(name.lower().split())


def size_name(tensor: str, axis: int, declared: str | None) -> str:
    """The one name that a dynamic size has in every command, message and form."""
    return declared or f"{tensor}.{axis}"


def named(typed: str, places: Mapping[str, str], field: str, also: Sequence[str] = ()) -> str:
    """The size that a user means. `places` gives its name for `x.0` and `arg0.0` too."""
    names = list(dict.fromkeys(places.values()))
    if typed in (*names, *also):
        return typed
    spellings = {**places, **{name: name for name in (*names, *also)}}
    meant = {name for spelling, name in spellings.items() if key_of(spelling) == key_of(typed)}
    if len(meant) == 1:
        return meant.pop()
    if meant:
        raise BadInput(f"{typed!r} could be {' or '.join(sorted(meant))}", field)
    offer = f"it has {', '.join(names)}" if names else "all its sizes are fixed"
    raise BadInput(f"the model has no dynamic size {typed!r}; {offer}", field)


def terms_of(name: str) -> list[str]:
    expression = _expression(name)
    return [x.id for x in ast.walk(expression) if isinstance(x, ast.Name)] if expression else []


def value_of(name: str, values: Mapping[str, int]) -> int | None:
    """None unless `values` gives the name itself, or all the names in it."""

    def evaluate(node: ast.expr | None) -> int | None:
        match node:
            case ast.Name():
                return values.get(node.id)
            case ast.Constant(value=int(number)):
                return number
            case ast.BinOp() if type(node.op) in _ARITHMETIC:
                left, right = evaluate(node.left), evaluate(node.right)
                if (
                    left is None
                    or right is None
                    or (isinstance(node.op, ast.FloorDiv) and not right)
                ):
                    return None
                return _ARITHMETIC[type(node.op)](left, right)
            case _:
                return None

    value = values[name] if name in values else evaluate(_expression(name))
    return value if value is not None and 0 <= value < 2**31 else None


def is_expression(name: str) -> bool:
    return isinstance(_expression(name), ast.BinOp)


def _expression(name: str) -> ast.expr | None:
    try:
        return ast.parse(name, mode="eval").body
    except (SyntaxError, ValueError):
        return None
