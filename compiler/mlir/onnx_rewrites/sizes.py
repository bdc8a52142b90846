"""Fixes the sizes that `--dim` names."""

from collections.abc import Mapping
from typing import Any

from ....models.errors import BadInput
from ....models.size_names import key_of, terms_of, value_of
from .graph import Graph

# Exporters write these for a size that has no name.
_NO_NAMES = ("", "?", "-1", "none")


def fix_sizes(graph: Graph, dims: Mapping[str, int]) -> None:
    """A size goes by its name, or by its place: `x.0` and `arg0.0` are the first of the input x.

    One that is named by an expression, such as `past + 1`, follows from the names in that.
    """
    every = _sizes([*graph.inputs, *graph.proto.output, *graph.proto.value_info])
    for size in every:
        if size.dim_value <= 0 and key_of(size.dim_param) in _NO_NAMES and not _is_zero(size):
            size.Clear()
    places, offer = _places(graph)
    names = {key_of(size.dim_param) for size in _sizes(graph.inputs) if size.dim_param}
    names |= {term for name in names for term in terms_of(name)}
    values: dict[str, int] = {}
    for typed, value in dims.items():
        key = key_of(typed)
        if key not in names and key not in places:
            known = f"it has {', '.join(offer)}" if offer else "all its sizes are fixed"
            raise BadInput(f"the model has no symbolic size {typed!r}; {known}", "dims")
        if key not in names and not (key := key_of(places[key_of(typed)].dim_param)):
            places[key_of(typed)].dim_value = value
        elif values.setdefault(key, value) != value:
            raise BadInput(f"--dim gives {key} twice, with different values", "dims")
    for size in every:
        if size.dim_param and (value := value_of(key_of(size.dim_param), values)) is not None:
            size.dim_value = value


def _places(graph: Graph) -> tuple[dict[str, Any], list[str]]:
    """The inputs' open sizes by their places, and what to call each in a message."""
    places: dict[str, Any] = {}
    offer: list[str] = []
    for position, value in enumerate(graph.inputs):
        for axis, size in enumerate(_sizes([value])):
            if not size.HasField("dim_value"):
                places |= {f"arg{position}.{axis}": size, key_of(f"{value.name}.{axis}"): size}
                offer.append(size.dim_param or f"{value.name}.{axis}")
    return places, list(dict.fromkeys(offer))


def _sizes(values: list[Any]) -> list[Any]:
    return [size for value in values for size in value.type.tensor_type.shape.dim]


def _is_zero(size: Any) -> bool:
    return size.HasField("dim_value") and size.dim_value == 0
