"""When two tensors count as the same."""

from collections.abc import Sequence

import numpy as np

from ...runtime.buffers import Array

OF_OUTPUTS = {"float64": 1e-9, "float32": 1e-3, "float16": 4e-3, "bfloat16": 3e-2}
"""The error that is allowed, as a share of a row's largest value."""
OF_LAYERS = OF_OUTPUTS | {"float32": 2e-4}
_SAMPLED = 2**14
_MASK_VALUES = 1e30
_FAINTEST_ROW = 1e-3
"""A sigmoid is exact to about 1e-7 of 1, and so its small results have few right digits."""


def holds_floats(array: Array) -> bool:
    return "float" in array.dtype.name


def widened(array: Array) -> Array:
    """With at least one axis, in a type in which differences are exact enough."""
    is_narrow = array.dtype.itemsize <= (4 if holds_floats(array) else 2)
    return np.atleast_1d(array).astype(np.float32 if is_narrow else np.float64, copy=False)


def typical_size(values: Array) -> float:
    """The median magnitude, less zeros and the huge values of an attention mask."""
    sizes = np.abs(values.ravel()[:: (values.size // _SAMPLED) | 1])
    sizes = sizes[(sizes > 0) & (sizes < _MASK_VALUES)]
    return float(np.median(sizes)) if sizes.size else 0.0


def wrong_elements(
    got: Array, wanted: Array, tolerances: dict[str, float], slack: Array | float = 0
) -> Array:
    """Each row is judged at its own scale, so that a large row cannot hide a spoiled one."""
    ours, theirs = widened(got), widened(wanted)
    with np.errstate(all="ignore"):
        if not holds_floats(wanted):
            differs = np.atleast_1d(got != wanted)
            return differs & ~((np.abs(ours - theirs) <= slack) & (np.asarray(slack) > 0))
        sizes = np.abs(theirs)
        plain = np.where(sizes < _MASK_VALUES, sizes, 0)
        least = max(typical_size(plain), _FAINTEST_ROW * min(plain.max(initial=0), 1))
        rows = np.maximum(plain.max(-1, keepdims=True, initial=0), least)
        allowed = tolerances.get(wanted.dtype.name, 0) * np.maximum(rows, sizes) + slack + 1e-12
        close = np.abs(ours - theirs) <= allowed
    same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
    return ~(same | (close & np.isfinite(theirs)))


def mismatch(got: Array, wanted: Array, tolerances: dict[str, float] = OF_OUTPUTS) -> str | None:
    if got.shape != wanted.shape:
        return f"has the shape {list(got.shape)}, not {list(wanted.shape)}"
    wrong = np.flatnonzero(wrong_elements(got, wanted, tolerances))
    if not wrong.size:
        return None
    ours, theirs = (widened(x.ravel()[wrong[:1]])[0] for x in (got, wanted))
    place = np.array(np.unravel_index(int(wrong[0]), wanted.shape), int).tolist()
    example = f"at {place} it is {ours:.7g}, not {theirs:.7g}"
    return f"differs in {wrong.size} of {got.size} values: {example}"


def first_mismatch(
    names: Sequence[str], outputs: Sequence[Array], references: Sequence[Array]
) -> str | None:
    for name, got, wanted in zip(names, outputs, references, strict=True):
        if got.dtype != wanted.dtype:
            return f"the output {name} holds {got.dtype}, not {wanted.dtype}"
        if found := mismatch(got, wanted):
            return f"the output {name} {found}"
    return None
