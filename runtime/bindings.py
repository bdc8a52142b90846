"""IREE's native bindings, without the rest of `iree.runtime`.

That package and `ml_dtypes` take longer to import than ONNX Runtime takes to load a small model.
"""

import importlib
from functools import cache
from typing import Any

import numpy as np

from .errors import CallError

iree: Any = __import__("iree._runtime.libs", fromlist=["_runtime"])._runtime

_NOT_IN_NUMPY = ("bfloat16", "int4", "uint4")
_NIBBLES = ("int4", "uint4")
_ELEMENT_TYPES = {
    "bool": "BOOL_8",
    "bfloat16": "BFLOAT_16",
    **{f"complex{bits}": f"COMPLEX_{bits}" for bits in (64, 128)},
    **{f"float{bits}": f"FLOAT_{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"SINT_{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"UINT_{bits}" for bits in (8, 16, 32, 64)},
    **{
        f"float8_{kind}": f"FLOAT_8_{kind[:4].upper()}_{kind[4:].upper()}".rstrip("_")
        for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
    },
}


@cache
def dtype_named(name: str) -> np.dtype[Any]:
    if name in _NOT_IN_NUMPY:
        importlib.import_module("ml_dtypes")  # It tells NumPy its names.
    return np.dtype(name)


@cache
def element_type(dtype: np.dtype[Any]) -> int:
    """IREE's number for the type of an array's elements. Nibbles have none, as it packs them."""
    name = _ELEMENT_TYPES.get(dtype.name) if dtype.isnative else None
    if name is None:
        raise CallError(f"IREE takes no array of {dtype}")
    return int(getattr(iree.HalElementType, name))


@cache
def holds_nibbles(dtype: np.dtype[Any]) -> bool:
    return dtype.name in _NIBBLES
