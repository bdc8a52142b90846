"""A graph as text, for people to read."""

from collections.abc import Iterable, Iterator
from dataclasses import fields
from typing import Any, cast

from ...models.signature import kernel_signature
from .layers import Check, Graph, KernelCall, Layer, Nest
from .values import Scalar, Value

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_MOST_SHOWN_ELEMENTS = 4


def graph_text(graph: Graph) -> str:
    return "\n".join(_Printer().lines(graph, ""))


class _Printer:
    def __init__(self) -> None:
        self._names: dict[Value, str] = {}

    def lines(self, graph: Graph, indent: str) -> Iterator[str]:
        yield from (
            f"{indent}input {self._declared(x)}  # {x.name or 'carried'}" for x in graph.inputs
        )
        for layer in graph.layers:
            defined = ", ".join([*map(self._declared, layer.results), *layer.defines])
            yield f"{indent}{defined}{' = ' * bool(defined)}{self._layer(layer)}  # {layer.name}"
            for body in layer.bodies:
                yield from self.lines(body, f"{indent}  ")
        yield f"{indent}output {self._listed(graph.outputs)}"

    def _layer(self, layer: Layer) -> str:
        if isinstance(layer, Nest):
            over = f"{layer.combiner} over {list(layer.reduced)} of " if layer.combiner else ""
            return f"{over}{self._scalar(layer.body)}"
        if isinstance(layer, Check):
            return f"check {layer.condition}: {layer.message}"
        if isinstance(layer, KernelCall):
            return f"kernel {kernel_signature(layer.kernel).summary} ({self._listed(layer.inputs)})"
        own = (getattr(layer, field.name) for field in fields(layer)[3:])
        arguments = self._listed(x for x in own if not isinstance(x, Graph))
        return f"{type(layer).__name__.lower()}({arguments})"

    def _listed(self, items: Iterable[Any]) -> str:
        return ", ".join(map(self._text, items))

    def _text(self, item: Any) -> str:
        if isinstance(item, tuple):
            return f"[{self._listed(cast(tuple[Any, ...], item))}]"
        if isinstance(item, Scalar):
            return self._scalar(item)
        if not isinstance(item, Value):
            return str(item)
        if item.data is None:
            return self._names.setdefault(item, f"%{len(self._names)}")
        is_short = item.data.size <= _MOST_SHOWN_ELEMENTS
        return str(item.data.tolist()) if is_short else f"constant<{item.type}{list(item.shape)}>"

    def _declared(self, value: Value) -> str:
        return f"{self._text(value)}: {value.type}{list(value.shape)}"

    def _scalar(self, scalar: Scalar) -> str:
        """A part that is used twice is named where it first stands."""
        uses = [arg for part in scalar.parts for arg in part.args if "." in arg.op]
        shared, named = {x for x in uses if uses.count(x) > 1}, dict[Scalar, str]()

        def text(part: Scalar) -> str:
            if part in named:
                return named[part]
            args, name = list(map(text, part.args)), part.op.rpartition(".")[2]
            if part.op in ("number", "size", "loop"):
                return f"{'i' * (part.op == 'loop')}{part.detail}"
            if part.op == "read":
                return f"{self._text(part.detail)}[{', '.join(args)}]"
            sign = _INFIX.get(name[:3])
            whole = f"({f' {sign} '.join(args)})" if sign else f"{name}({', '.join(args)})"
            if part not in shared:
                return whole
            named[part] = f"t{len(named)}"
            return f"({named[part]} := {whole})"

        return text(scalar)
