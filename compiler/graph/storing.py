"""A model's graph in a file, from which its weights are mapped and not copied.

The file is a cache for one release, and no format that users keep. It may come from a job that read
an upload, so loading it can make nothing but the graph's own classes.
"""

import io
import mmap
import pickle
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np

from ...models.kernels.cell import Cell
from ...models.typical import DynamicSizes
from ...runtime.description import Interface
from .elements import DTYPES, Array, type_of
from .model import ModelGraph

_MAGIC = b"tiletune graph\n"
_ALIGNMENT, _OFFSET_BYTES = 64, 8
_STORED_AS_JSON = (Cell, DynamicSizes)


def is_stored_graph(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def save_model(model: ModelGraph, path: Path) -> None:
    """The weights come first, then the layers, and last where those begin."""
    with path.open("wb") as file:
        file.write(_MAGIC)
        _GraphPickler(layers := io.BytesIO(), file).dump(model)
        start = file.tell()
        file.write(layers.getvalue() + start.to_bytes(_OFFSET_BYTES, "little"))


def load_model(path: Path) -> ModelGraph:
    with path.open("rb") as file:
        contents = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    start = int.from_bytes(contents[-_OFFSET_BYTES:], "little")
    return _GraphUnpickler(io.BytesIO(contents[start:]), contents).load()


def _made(kind: type, values: dict[str, Any]) -> Any:
    return kind(**values)


class _GraphPickler(pickle.Pickler):
    def __init__(self, layers: BinaryIO, weights: BinaryIO) -> None:
        super().__init__(layers, pickle.HIGHEST_PROTOCOL)
        self._weights = weights
        self._written: dict[tuple[int, int], tuple[int, Array]] = {}

    def reducer_override(self, obj: Any) -> Any:
        """Leaves out what properties have cached."""
        if isinstance(obj, _STORED_AS_JSON):
            return _made, (type(obj), obj.to_json())
        if is_dataclass(obj) and not isinstance(obj, type):
            return _made, (type(obj), {x.name: getattr(obj, x.name) for x in fields(obj)})
        return NotImplemented

    def persistent_id(self, obj: Any) -> Any:
        """Transposes of one array, as tied weights are, share its bytes. Repeats take none."""
        if not isinstance(obj, np.ndarray):
            return None
        array = np.asarray(cast(Array, obj))
        distinct = array[(*(slice(None if step else 1) for step in array.strides), ...)]
        order = sorted(range(array.ndim), key=lambda axis: -distinct.strides[axis])
        dense = np.asarray(distinct.transpose(order), order="C")
        if (key := (dense.ctypes.data, dense.nbytes)) not in self._written:
            self._weights.write(bytes(-self._weights.tell() % _ALIGNMENT))
            self._written[key] = self._weights.tell(), dense
            self._weights.write(dense.reshape(-1).view(np.uint8).data)
        return type_of(array.dtype), self._written[key][0], dense.shape, order, array.shape


class _GraphUnpickler(pickle.Unpickler):
    def __init__(self, layers: BinaryIO, contents: mmap.mmap) -> None:
        super().__init__(layers)
        self._contents = contents

    def find_class(self, module_name: str, global_name: str) -> Any:
        homes = [x.__module__ for x in (Interface, *_STORED_AS_JSON)]
        if "." not in global_name and (
            module_name.startswith(f"{__package__}.") or module_name in homes
        ):
            found = super().find_class(module_name, global_name)
            if found in (_made, *_STORED_AS_JSON) or is_dataclass(found):
                return found
        raise pickle.UnpicklingError(f"a graph holds no {module_name}.{global_name}")

    def persistent_load(self, pid: Any) -> Array:
        kind, start, stored, order, shape = pid
        dense = np.ndarray(stored, DTYPES[kind], self._contents, start)
        return np.broadcast_to(dense.transpose(np.argsort(order).astype(int)), shape)
