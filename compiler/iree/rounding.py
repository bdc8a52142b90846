"""Keeps in a module that the model lets the inputs of its 4-bit layers be rounded to bytes."""

from .mlir import Operation, ir

ROUNDING_ATTRIBUTE = "tiletune.allows_rounding"


def allows_rounding(model: Operation) -> bool:
    return ROUNDING_ATTRIBUTE in model.attributes


def allow_rounding(model: Operation) -> None:
    model.attributes[ROUNDING_ATTRIBUTE] = ir.UnitAttr.get(model.context)
