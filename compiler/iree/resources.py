"""Resources: constants that lie beside the IR, where the compiler maps them and copies none."""

import ctypes
from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np

from ...models.errors import BadInput
from .dtypes import BUFFER_ELEMENTS
from .mlir import Operation, ir, walk

_LEAST_ELEMENTS = 2**16
_ALIGNMENT = 64
_OPAQUE = (ir.Attribute, ir.DenseResourceElementsAttr)
_HOLDERS = {
    "arith.constant": "value",
    "flow.tensor.constant": "value",
    "util.global": "initial_value",
}


def resource(buffer: Any, kind: Any) -> Any:
    """An attribute of this tensor type that refers to the buffer, and keeps it alive."""
    make = ir.DenseResourceElementsAttr.get_from_buffer
    return make(buffer, "weights", kind, _ALIGNMENT, context=kind.context)


def inline_resources(module: Operation) -> None:
    """Makes dense attributes of those that PyTorch's exporter writes, so that they can be read.

    The bindings show a resource only as text: four bytes of alignment, and then its own.
    """
    dense: dict[Any, Any] = {}
    for op, key, stored in _constants(module):
        if "dense_resource<" not in (str(stored) if type(stored) in _OPAQUE else ""):
            continue
        if stored not in dense:
            alone = op.clone(False).operation
            digits = alone.get_asm().partition("{-#")[2].partition('"0x')[2].partition('"')[0]
            alone.erase()
            if not digits:
                raise BadInput(f"the file does not hold the weights {stored}", "model")
            dense[stored] = ir.Attribute.parse(
                f'dense<"0x{digits[8:]}"> : {stored.type}', module.context
            )
        op.attributes[key] = dense[stored]


def move_weights_to_resources(module: Operation) -> None:
    """MLIR copies a dense attribute whenever it reads, reshapes or writes one, and frees none."""
    resources: dict[Any, Any] = {}
    for op, key, dense in _constants(module):
        if _is_large(dense):
            if dense not in resources:
                resources[dense] = resource(_bytes_of(dense), dense.type)
            op.attributes[key] = resources[dense]


def _constants(module: Operation) -> Iterator[tuple[Operation, str, Any]]:
    for op in walk(module, *_HOLDERS):
        if (key := _HOLDERS[op.name]) in op.attributes:
            yield op, key, op.attributes[key]


def _bytes_of(dense: Any) -> Any:
    """They live as long as the context. A view that held the attribute would keep that forever."""
    array = np.asarray(dense)
    return (ctypes.c_char * array.nbytes).from_address(array.ctypes.data)


def _is_large(attribute: Any) -> bool:
    return (
        isinstance(attribute, ir.DenseElementsAttr)
        and not attribute.is_splat
        and str(attribute.type.element_type) in BUFFER_ELEMENTS
        and prod(attribute.type.shape) >= _LEAST_ELEMENTS
    )
