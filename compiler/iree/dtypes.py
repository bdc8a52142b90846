"""NumPy's type for each of MLIR's element types."""

from typing import Any

import ml_dtypes
import numpy as np

from ...models.elements import ElementType

DTYPES: dict[ElementType, Any] = {
    "i1": np.bool_,
    "i4": ml_dtypes.int4,
    "i8": np.int8,
    "i16": np.int16,
    "i32": np.int32,
    "i64": np.int64,
    "index": np.int64,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
}
BUFFER_ELEMENTS = frozenset(DTYPES) - {"i1", "i4", "bf16"}
"""MLIR's bindings show no buffer for packed bits, or for a type that Python's buffers lack."""
