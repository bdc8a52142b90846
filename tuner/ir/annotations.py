"""The attributes through which IREE is told how to tile a dispatch function."""

from dataclasses import dataclass
from typing import Any, Self

from .mlir import SCRATCH_CONTEXT, Operation, ir
from .signatures import compute_ops

CONFIG = "lowering_config"
TRANSLATION = "translation_info"


@dataclass(frozen=True)
class Annotations:
    """The function's pipeline, and a config for each op of its signature, as MLIR text."""

    translation: str
    configs: tuple[str | None, ...]

    @classmethod
    def of(cls, function: Operation) -> Self:
        configs = (_text(op, CONFIG) for op in compute_ops(function))
        return cls(_text(function, TRANSLATION) or "", tuple(configs))

    def with_config(self, position: int, config: str) -> Self:
        configs = (*self.configs[:position], config, *self.configs[position + 1 :])
        return type(self)(self.translation, configs)

    def write_to(self, function: Operation) -> None:
        function.attributes[TRANSLATION] = ir.Attribute.parse(self.translation, function.context)
        for op, config in zip(compute_ops(function), self.configs, strict=True):
            if config is not None:
                op.attributes[CONFIG] = ir.Attribute.parse(config, function.context)
            elif CONFIG in op.attributes:
                del op.attributes[CONFIG]


def fields_of(attribute: str | None) -> dict[str, Any]:
    """The fields of `#dialect.name<a = …, b = …>`, for attributes that have no bindings."""
    inside = (attribute or "").partition("<")[2].removesuffix(">")
    return {f.name: f.attr for f in ir.Attribute.parse(f"{{{inside}}}", SCRATCH_CONTEXT)}


def _text(op: Operation, name: str) -> str | None:
    return str(op.attributes[name]) if name in op.attributes else None
