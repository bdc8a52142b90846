"""What a module says about itself: JSON in two reflection attributes of each function."""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any, Self

import numpy as np

from .bindings import dtype_named
from .device import Options

INTERFACE = "tiletune.interface"
BUILD = "tiletune.build"
IN_PLACE = "$in_place"
"""Ends the name of a decoder's second entry point, which grows its caches in place."""
ENLIST = "tiletune$enlist"
"""The function by which a module of kernels alone takes a team of helper threads."""

_DECLARED_VALUE = re.compile(r"%\w+: (?:tensor<((?:[\d?]+x)*)(complex<\w+>|\w+)|([\w!.]+))")
_NUMPY_NAMES = {
    "i1": "bool",
    "index": "int64",
    "bf16": "bfloat16",
    "complex<f32>": "complex64",
    "complex<f64>": "complex128",
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{
        f"{prefix}{bits}": f"{kind}{bits}"
        for prefix, kind in (("i", "int"), ("si", "int"), ("ui", "uint"))
        for bits in (4, 8, 16, 32, 64)
    },
}


@dataclass(frozen=True)
class TensorSpec:
    """An input or an output. A dynamic size is its name, or None where it has none.

    `element` is MLIR's name of the type. It and `shape` are None where the module does not tell.
    """

    name: str
    element: str | None = None
    shape: tuple[int | str | None, ...] | None = None
    scalar: bool = False
    """Whether it is a bare number, and no tensor."""
    squeezed: bool = False
    """Whether an output loses the axes that are 1 in a call. The module itself keeps them."""

    @property
    def dtype(self) -> np.dtype[Any] | None:
        name = _NUMPY_NAMES.get(self.element or "")
        return dtype_named(name) if name else None

    def __str__(self) -> str:
        if self.shape is None:
            return self.name
        sizes = ", ".join("?" if size is None else str(size) for size in self.shape)
        return f"{self.name}: {_NUMPY_NAMES.get(self.element or '', self.element)}[{sizes}]"


@dataclass(frozen=True)
class Cache:
    """An input, and the output that is its value in the next call, by their positions."""

    past: int
    present: int
    empty: tuple[int | tuple[int, int], ...]
    """Its sizes before any token: numbers, or an input's position and one of its axes."""
    axis: int | None = None
    """The one along which it grows, if the graph shows that."""
    may_be_left_out: bool = False
    """Whether an output with no elements means that it stays as it was."""


@dataclass(frozen=True)
class Caches:
    pairs: tuple[Cache, ...]
    switch: int | None = None
    """The input that tells a merged decoder whether there is a past."""
    in_place: tuple[int, ...] = ()
    """The inputs that the second entry point takes as buffers."""
    returned: tuple[int, ...] = ()
    """The outputs that it gives."""

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        def pair(fields: dict[str, Any]) -> Cache:
            empty = tuple(x if isinstance(x, int) else tuple(x) for x in fields.pop("empty"))
            return Cache(empty=empty, **fields)

        known = _known(cls, data)
        return cls(tuple(pair(_known(Cache, x)) for x in known.pop("pairs")), **known)


@dataclass(frozen=True)
class Interface:
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    stateful: bool = True
    """Whether the function may keep a buffer from one call to the next."""
    chosen: bool = False
    """Whether `--function` named this function."""
    caches: Caches | None = None

    def to_text(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_text(cls, text: str) -> Self:
        data = _known(cls, json.loads(text))
        for side in ("inputs", "outputs"):
            data[side] = tuple(TensorSpec(**_known(TensorSpec, spec)) for spec in data[side])
        data["caches"] = data.get("caches") and Caches.from_json(data["caches"])
        return cls(**data)

    @classmethod
    def declared(cls, declaration: str) -> Self:
        """From `iree.abi.declaration`, which stock IREE writes for all but torch and ONNX."""

        def specs(text: str, stem: str) -> tuple[TensorSpec, ...]:
            values = enumerate(_DECLARED_VALUE.findall(text))
            return tuple(_declared_spec(f"{stem}{i}", *value) for i, value in values)

        inputs, _, outputs = declaration.partition(") -> (")
        return cls(specs(inputs, "arg"), specs(outputs, "output"))


@dataclass(frozen=True)
class BuildInfo:
    """What the code needs of a machine, in LLVM's words, and how to run it."""

    options: Options | None
    """None for a module that is not for a CPU."""
    architecture: str | None = None
    cpu: str | None = None
    features: tuple[str, ...] = ()
    unaligned_inputs: tuple[int, ...] = ()
    """The positions of the inputs that the code can read at any address."""

    def to_text(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_text(cls, text: str) -> Self:
        data = _known(cls, json.loads(text))
        data["options"] = data["options"] and Options(**_known(Options, data["options"]))
        return cls(**data)


def element_of(dtype: np.dtype[Any]) -> str:
    """MLIR's name of a type. It states the sign, so that no array of the other sign fits."""
    elements = {name: element for element, name in _NUMPY_NAMES.items()}
    return elements.get(dtype.name, dtype.name)


def _declared_spec(name: str, sizes: str, element: str, bare: str) -> TensorSpec:
    if bare:
        return TensorSpec(name) if bare.startswith("!") else TensorSpec(name, bare, (), scalar=True)
    shape = tuple(None if size == "?" else int(size) for size in sizes.split("x")[:-1])
    return TensorSpec(name, element, shape)


def _known(kind: Any, data: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a dataclass, with lists as tuples. A later release may write more."""
    values: dict[str, Any] = {f.name: data[f.name] for f in fields(kind) if f.name in data}
    return {k: tuple(values[k]) if isinstance(v, list) else v for k, v in values.items()}
