"""Refuses uploads that could make the compiler read a file of the server's, or fill its memory.

IREE's own dialects can name object files, pass pipelines and transform scripts. So an upload may
hold only the dialects in which models are written.
"""

from math import prod
from typing import Any

from ...models.errors import BadInput
from ..iree.mlir import Operation, ir, walk

_MAX_CONSTANT_BYTES = 2**31
_DIALECTS = frozenset(
    "affine arith builtin cf chlo complex func iree_linalg_ext linalg math ml_program scf shape"
    " stablehlo tensor tm_tensor torch torch_c tosa vhlo".split()
)
_UTIL_OPS = frozenset(
    f"util.{name}"
    for name in "call func global global.load global.store optimization_barrier return".split()
)
_ATTRIBUTE_DIALECTS = (*(f"#{dialect}" for dialect in _DIALECTS), "#util.inline")
_PREFIXED_NAMES = (
    "torch.",
    "onnx.",
    "jax.",
    "mhlo.",
    "tf.",
    "tf_saved_model.",
    "ml_program.",
    "linalg.",
)
_STEERING_NAMES = (
    "compilation_info",
    "lowering_config",
    "translation_info",
    "preprocessing_pipeline",
)


def screen(module: Operation) -> None:
    for op in (module, *walk(module)):
        if op.name.partition(".")[0] not in _DIALECTS and op.name not in _UTIL_OPS:
            _refuse(f"the op {op.name}")
        if op.name in ("func.func", "util.func") and not len(op.regions[0].blocks):
            _refuse("a function without a body")
        for position in range(len(op.attributes)):
            _screen_named(op.attributes[position].name, op.attributes[position].attr)
        if any("#" in str(result.type) for result in op.results):
            _refuse("a type with an encoding")


def _screen_named(name: str, attribute: Any) -> None:
    if name in _STEERING_NAMES or ("." in name and not name.startswith(_PREFIXED_NAMES)):
        _refuse(f"the attribute {name}")
    _screen_value(attribute)


def _screen_value(attribute: Any) -> None:
    if isinstance(attribute, ir.DictAttr):
        for entry in attribute:
            _screen_named(entry.name, entry.attr)
    elif isinstance(attribute, ir.ArrayAttr):
        for item in attribute:
            _screen_value(item)
    elif isinstance(attribute, ir.DenseElementsAttr):
        _screen_constant(attribute.type)
    elif not isinstance(attribute, ir.StringAttr):
        text = str(attribute)
        if any(not f"#{part}".startswith(_ATTRIBUTE_DIALECTS) for part in text.split("#")[1:]):
            _refuse(f"the attribute {text[:40]}")


def _screen_constant(kind: Any) -> None:
    """One repeated value takes a few bytes in the file, and its full size once it is folded."""
    bits = getattr(kind.element_type, "width", 64)
    if prod(kind.shape) * bits // 8 > _MAX_CONSTANT_BYTES:
        _refuse(f"a constant of more than {_MAX_CONSTANT_BYTES // 2**30} GiB: {kind}")


def _refuse(what: str) -> None:
    raise BadInput(f"an uploaded model may not hold {what}")
