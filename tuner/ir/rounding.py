"""Keeps in a module that the model lets the inputs of its 4-bit layers be rounded to bytes."""

from .mlir import Operation, ir

_ATTRIBUTE = "tiletune.allows_rounding"


def allows_rounding(model: Operation) -> bool:
    return _ATTRIBUTE in model.attributes


def allow_rounding(model: Operation) -> None:
    model.attributes[_ATTRIBUTE] = ir.UnitAttr.get(model.context)
