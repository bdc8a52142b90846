"""The attributes through which IREE is told how to tile a dispatch function."""

import importlib
from dataclasses import dataclass
from typing import Any, Self

from .mlir import SCRATCH_CONTEXT, Operation, ir
from .signatures import compute_ops

CONFIG = "lowering_config"
TRANSLATION = "translation_info"


_codegen: Any = importlib.import_module("iree.compiler.dialects.iree_codegen")


@dataclass(frozen=True)
class Translation:
    """The parts of a `translation_info` attribute."""

    pipeline: str | None = None
    workgroup_size: tuple[int, ...] = ()
    options: frozenset[str] = frozenset()
    """The names in its configuration, less those that are set to false."""


@dataclass(frozen=True)
class Annotations:
    """The function's pipeline, and a config for each op of its signature, as MLIR text."""

    translation: str
    configs: tuple[str | None, ...]

    @classmethod
    def of(cls, function: Operation) -> Self:
        configs = (_text(op, CONFIG) for op in compute_ops(function))
        return cls(_text(function, TRANSLATION) or "", tuple(configs))

    def read_translation(self) -> Translation:
        if not self.translation:
            return Translation()
        info = _codegen.TranslationInfoAttr(ir.Attribute.parse(self.translation, SCRATCH_CONTEXT))
        # A pipeline is an enum that has no bindings: `#dialect.pipeline<Name>`.
        pipeline = _inside(str(info.pass_pipeline)) or None
        fields: list[Any] = list(info.configuration or ())
        options = frozenset(field.name for field in fields if str(field.attr) != "false")
        return Translation(pipeline, tuple(info.workgroup_size), options)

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
    inside = _inside(attribute or "")
    return {f.name: f.attr for f in ir.Attribute.parse(f"{{{inside}}}", SCRATCH_CONTEXT)}


def _inside(attribute: str) -> str:
    return attribute.partition("<")[2].removesuffix(">")


def _text(op: Operation, name: str) -> str | None:
    return str(op.attributes[name]) if name in op.attributes else None
