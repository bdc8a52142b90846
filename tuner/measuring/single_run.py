"""Runs a compiled module on arrays from files, as `tiletune run` does."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ...models.errors import BadInput
from ...runtime import CallError, LoadError, TensorSpec, load
from ...runtime.buffers import Array
from ...system.files import replacing, require_file

# What a dynamic size is set to, where no given input tells.
_DYNAMIC_SIZE = 8
_SHOWN_VALUES = 4


def run_once(
    module: Path,
    files: Mapping[str, Path],
    function: str | None,
    threads: int | None,
    seed: int | None,
) -> dict[str, Array]:
    """The outputs by name. With a seed, inputs that have no file are made up."""
    try:
        model = load(require_file(module), threads, function=function)
        given = read_inputs(model.inputs, files)
        results = model(**(given if seed is None else completed(model.inputs, given, seed, {})))
    except (CallError, LoadError) as error:
        raise BadInput(str(error)) from None
    arrays: Sequence[Array] = [results] if len(model.outputs) == 1 else results
    return {spec.name: array for spec, array in zip(model.outputs, arrays, strict=True)}


def read_inputs(specs: Sequence[TensorSpec], files: Mapping[str, Path]) -> dict[str, Array]:
    """By the model's own names. Users may give a position, or another letter case."""
    names = {
        key: spec.name
        for i, spec in enumerate(specs)
        for key in (str(i), f"arg{i}", spec.name.lower())
    } | {spec.name: spec.name for spec in specs}
    arrays: dict[str, Array] = {}
    for typed, path in files.items():
        name = names.get(typed) or names.get(typed.lower())
        if name is None:
            offer = "; ".join(map(str, specs)) or "no inputs"
            raise BadInput(f"there is no input {typed!r}; the model takes {offer}")
        if name in arrays:
            raise BadInput(f"--input gives {name} twice")
        arrays[name] = _read_array(path, next(spec for spec in specs if spec.name == name))
    return arrays


def completed(
    specs: Sequence[TensorSpec], given: Mapping[str, Array], seed: int, typical: Mapping[str, int]
) -> dict[str, Array]:
    """All inputs, in the model's order, with seeded values for those that are not given.

    `typical` has the dynamic sizes by place, as `arg0.1`. Those of the given inputs come first.
    """
    sizes = {
        name: size
        for spec in specs
        if spec.name in given
        for name, size in zip(spec.shape or (), given[spec.name].shape, strict=False)
        if name
    }
    random = np.random.default_rng(seed)

    def made_up(position: int, spec: TensorSpec) -> Array:
        if spec.shape is None or spec.dtype is None:
            raise BadInput(f"the module does not tell what {spec.name} holds; give it with --input")
        usual = (typical.get(f"arg{position}.{x}", _DYNAMIC_SIZE) for x in range(len(spec.shape)))
        pairs = zip(spec.shape, usual, strict=True)
        shape = [n if isinstance(n, int) else sizes.get(n or "", size) for n, size in pairs]
        if "float" in spec.dtype.name or spec.dtype.kind == "c":
            return random.standard_normal(shape).astype(spec.dtype)
        # Wide integers are token ids, indices or masks, for all of which 0 and 1 are valid.
        is_narrow = spec.dtype.itemsize == 1 and spec.dtype.kind != "b"
        return random.integers(0, 256 if is_narrow else 2, shape).astype(spec.dtype)

    return {
        spec.name: given[spec.name] if spec.name in given else made_up(i, spec)
        for i, spec in enumerate(specs)
    }


def save_arrays(arrays: Mapping[str, Array], path: Path) -> None:
    """As `numpy.savez` does, which would take an output named `file` for its own argument."""
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array.astype(np.float32) if array.dtype.kind == "V" else array)


def summary(array: Array) -> str:
    shown = [f"{value:.4g}" for value in array.ravel()[:_SHOWN_VALUES].tolist()]
    return " ".join(shown + ["..."] * (array.size > _SHOWN_VALUES))


def _read_array(path: Path, spec: TensorSpec) -> Array:
    try:
        array = np.lib.format.open_memmap(require_file(path), mode="r")
    except ValueError as error:
        raise BadInput(f"{path}: not a NumPy .npy file of numbers: {error}") from None
    # The format has no bfloat16 and no 4-bit integers, so those come in a wider type.
    narrowed = spec.dtype is not None and spec.dtype.kind == "V" and array.dtype.kind in "fiu"
    return np.array(array, spec.dtype if narrowed else array.dtype.newbyteorder("="))
