"""Walks over the fields of any layer, to replace or to list the values and sizes in it."""

from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from typing import Any, TypeVar, cast

from .layers import Graph, Layer
from .sizes import Expression, Size
from .values import Scalar, Value, lift, rebuilt

T = TypeVar("T")


class Rewriter:
    """Gives layers, scalars or graphs with other values and sizes. What is unchanged is reused."""

    def __init__(self, sizes: Callable[[Size], Size] = lambda size: size) -> None:
        self.values: dict[Value, Value] = {}
        """Replacements. A value that has none gets one if its shape changes."""
        self._sizes = sizes

    def __call__(self, x: T) -> T:
        return self._rewritten(x)

    def _rewritten(self, x: Any) -> Any:
        if isinstance(x, Value):
            if x not in self.values:
                shape = tuple(map(self._sizes, x.shape))
                self.values[x] = x if shape == x.shape else replace(x, shape=shape)
            return self.values[x]
        if isinstance(x, Expression):
            size = self._sizes(x)
            return x if size == x else size
        if isinstance(x, Scalar):
            return rebuilt(x, self._leaf)
        if isinstance(x, tuple):
            old = cast(tuple[Any, ...], x)
            new = tuple(map(self._rewritten, old))
            return old if all(a is b for a, b in zip(old, new, strict=True)) else new
        if isinstance(x, Layer | Graph):
            pairs = ((name, old, self._rewritten(old)) for name, old in _fields(x))
            changes = {name: new for name, old, new in pairs if new is not old}
            return replace(x, **changes) if changes else x
        return x

    def _leaf(self, leaf: Scalar, args: list[Scalar]) -> Scalar:
        detail = self._rewritten(leaf.detail)
        if detail is leaf.detail and all(a is b for a, b in zip(args, leaf.args, strict=True)):
            return leaf
        return detail.at(*args) if leaf.op == "read" else lift(detail, leaf.type)


def sizes_in(x: Any) -> Iterator[Expression]:
    """The expressions that a layer uses, in its values' shapes and its bodies too."""
    pending = [x]
    while pending:
        if isinstance(item := pending.pop(), Expression):
            yield item
        elif isinstance(item, Value):
            pending += item.shape
        elif isinstance(item, Scalar):
            pending += [part.detail for part in item.parts if part.op in ("size", "read")]
        elif isinstance(item, tuple):
            pending += cast(tuple[Any, ...], item)
        elif isinstance(item, Layer | Graph):
            pending += [field for _, field in _fields(item)]


def with_bodies(layer: Layer, change: Callable[[Graph], Graph]) -> Layer:
    bodies = {name: change(x) for name, x in _fields(layer) if isinstance(x, Graph)}
    return replace(layer, **bodies) if bodies else layer


def _fields(x: Layer | Graph) -> list[tuple[str, Any]]:
    return [(f.name, getattr(x, f.name)) for f in fields(x)]
