"""Seeded inputs, and the comparison of outputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...compiler.iree.dtypes import DTYPES
from ...models.elements import is_float
from .comparison import InputTensor, Tolerance

Array = NDArray[Any]


def generate(tensors: Sequence[InputTensor], seed: int, fallback: bool) -> list[Array]:
    """Returns seeded values for each tensor.

    With `fallback`, floats are positive and multipliers large. That suits roots, logarithms and
    rescales, whose results are otherwise NaN or zero.
    """
    random = np.random.default_rng(seed)

    def values(tensor: InputTensor) -> Array:
        if tensor.file:
            return np.load(tensor.file)
        if not is_float(tensor.type):
            large = random.integers(0, 1 + (fallback and tensor.may_multiply), tensor.shape)
            return random.integers(tensor.low, tensor.high, tensor.shape) << 26 * large
        if fallback:
            return (random.random(tensor.shape, np.float32) + 0.5) * tensor.scale
        return random.standard_normal(tensor.shape, np.float32) * tensor.scale

    return [np.asarray(values(tensor)).astype(DTYPES[tensor.type]) for tensor in tensors]


def is_informative(outputs: Sequence[Array]) -> bool:
    """Returns whether the outputs vary, so that a wrong kernel would likely give others."""

    def varies(output: Array) -> bool:
        values = output.astype(np.float64).ravel()
        finite = values[np.isfinite(values)]
        if 2 * finite.size <= values.size:
            return False
        return bool(finite[0] != 0 if values.size == 1 else finite.min() != finite.max())

    return any(varies(output) for output in outputs)


def mismatch(
    outputs: Sequence[Array], references: Sequence[Array], tolerance: Tolerance
) -> str | None:
    for position, (output, reference) in enumerate(zip(outputs, references, strict=True)):
        if output.size != reference.size:
            return f"output {position} has {output.size} elements, not {reference.size}"
        wrong = _wrong_elements(output.ravel(), reference.ravel(), tolerance)
        if wrong.size and not relative_error(output, reference) <= tolerance.overall:
            got, expected = output.ravel()[wrong[0]], reference.ravel()[wrong[0]]
            return (
                f"{wrong.size} of {output.size} elements of output {position} differ; "
                f"element {wrong[0]} is {got}, not {expected}"
            )
    return None


def relative_error(output: Array, reference: Array) -> float:
    """Returns the norm of the difference over that of the reference."""
    got, expected = output.astype(np.float64).ravel(), reference.astype(np.float64).ravel()
    with np.errstate(all="ignore"):
        return float(np.linalg.norm(got - expected) / np.linalg.norm(expected))


def _wrong_elements(output: Array, reference: Array, tolerance: Tolerance) -> Array:
    if reference.dtype.kind in "biu":
        wrong = np.flatnonzero(output != reference)
        gaps = np.abs(output[wrong].astype(np.int64) - reference[wrong].astype(np.int64))
        rounded = wrong.size <= tolerance.rounded_share * output.size and bool(np.all(gaps <= 1))
        return wrong[:0] if rounded else wrong
    got, expected = output.astype(np.float64), reference.astype(np.float64)
    # Rounding errors follow the size of the terms, even where they cancel in the sum. A quantile
    # finds that size and, unlike a mean, ignores the huge values of an attention mask.
    sizes = np.abs(expected[np.isfinite(expected) & (expected != 0)])
    typical = float(np.quantile(sizes[:: 1 + sizes.size // 4096], 0.75)) if sizes.size else 0.0
    typical = typical if typical < _MASK_VALUES else 1.0
    limit = tolerance.relative
    return np.flatnonzero(~np.isclose(got, expected, limit, limit * typical, equal_nan=True))


_MASK_VALUES = 1e30
