"""The inputs that a user gives as .npy files."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ..models.errors import BadInput
from ..models.size_names import size_name
from ..models.typical import Typical
from ..runtime.description import TensorSpec
from ..system.files import require_file


def by_position(specs: Sequence[TensorSpec], files: Mapping[str, Path]) -> dict[int, Path]:
    """The files, once each is known to fit the input that it is named for."""
    names = [spec.name for spec in specs]
    positions = {
        key.lower(): i for i, name in enumerate(names) for key in (str(i), f"arg{i}", name)
    }
    found: dict[int, Path] = {}
    for name, path in files.items():
        if name.lower() not in positions:
            raise BadInput(f"the model has no input {name!r}; it has {', '.join(names) or 'none'}")
        position = names.index(name) if name in names else positions[name.lower()]
        _check_input(path, specs[position])
        found[position] = path
    return found


def sizes_of_inputs(specs: Sequence[TensorSpec], files: Mapping[str, Path]) -> Typical:
    return {
        size_name(specs[position].name, axis, declared): (size,)
        for position, path in by_position(specs, files).items()
        for axis, (declared, size) in enumerate(
            zip(specs[position].shape or (), np.load(path, mmap_mode="r").shape, strict=False)
        )
        if not isinstance(declared, int)
    }


def _check_input(path: Path, spec: TensorSpec) -> None:
    try:
        array = np.lib.format.open_memmap(require_file(path), mode="r")
    except ValueError as error:
        raise BadInput(f"{path}: not a NumPy .npy file of numbers: {error}") from None
    shape = array.shape if spec.shape is None else spec.shape
    fits = len(shape) == array.ndim and all(
        not isinstance(n, int) or n == m for n, m in zip(shape, array.shape, strict=True)
    )
    takes_integers = spec.dtype is not None and "int" in spec.dtype.name
    kinds = "b" if spec.element == "i1" else "biu" if takes_integers else "biuf"
    if not fits or array.dtype.kind not in kinds:
        raise BadInput(f"{path}: holds {array.dtype} {array.shape}, but the model takes {spec}")
