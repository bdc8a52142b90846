"""Keeps the typical values of a model's dynamic sizes in its module."""

from ...models.typical import DynamicSizes
from .mlir import Operation, ir

_ATTRIBUTE = "tiletune.sizes"


def read_dynamic_sizes(model: Operation) -> DynamicSizes:
    if _ATTRIBUTE not in model.attributes:
        return DynamicSizes()
    return DynamicSizes.model_validate_json(model.attributes[_ATTRIBUTE].value)


def write_dynamic_sizes(model: Operation, sizes: DynamicSizes) -> None:
    if sizes.names:
        model.attributes[_ATTRIBUTE] = ir.StringAttr.get(sizes.model_dump_json(), model.context)
