"""Folds an integer operation on sizes into a size, which conditions can then be proved of."""

from collections.abc import Callable

from . import sizes
from .elements import INTEGER_PREDICATES, Type, is_unsigned
from .sizes import Size


def folded_size(op: str, kind: Type, predicate: int | None, args: list[Size]) -> Size | None:
    """None where no size says the same. `kind` is the type of the first argument."""
    name, a, b = op.removeprefix("arith."), args[0], args[-1]
    if name == "select":
        return sizes.choose(*args)
    if name == "cmpi" and predicate is not None and predicate <= INTEGER_PREDICATES[">="]:
        same = sizes.equal(a, b)
        orderings = sizes.less(a, b), sizes.at_most(a, b), sizes.less(b, a), sizes.at_most(b, a)
        return (same, 1 - same, *orderings)[predicate]
    if kind == "i1":
        logic = {
            "andi": sizes.all_of(a, b),
            "ori": sizes.any_of(a, b),
            "xori": 1 - sizes.equal(a, b),
        }
        return logic.get(name)
    if is_unsigned(kind):
        return None
    if name == "divsi" and sizes.lowest(b) >= 0:
        return sizes.choose(sizes.at_most(0, a), a // b, -(-a // b))
    functions: dict[str, Callable[[Size, Size], Size]] = {
        "addi": lambda x, y: x + y,
        "subi": lambda x, y: x - y,
        "muli": lambda x, y: x * y,
        "maxsi": sizes.largest,
        "minsi": sizes.smallest,
    }
    return functions[name](a, b) if name in functions else None
