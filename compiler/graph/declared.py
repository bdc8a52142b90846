"""The sizes that a model declares for its inputs, and fixing them as `--dim` asks."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ...models.errors import BadInput
from ...models.size_names import named, size_name, terms_of, value_of
from ...runtime.description import TensorSpec


def places_of(inputs: Sequence[TensorSpec]) -> dict[str, str]:
    """The name of each dynamic size, by its places: `arg0.1` and `image.1`."""
    return {
        f"{owner}.{axis}": size_name(spec.name, axis, size)
        for position, spec in enumerate(inputs)
        for axis, size in enumerate(spec.shape or ())
        if not isinstance(size, int)
        for owner in (f"arg{position}", spec.name)
    }


def fixed_sizes(inputs: Sequence[TensorSpec], dims: Mapping[str, int]) -> list[TensorSpec]:
    """A size that is named by an expression, such as `past + 1`, follows from the names in that."""
    places, values = places_of(inputs), dict[str, int]()
    terms = [term for name in places.values() for term in terms_of(name)]
    for typed, value in dims.items():
        name = named(typed, places, "dims", terms)
        if values.setdefault(name, value) != value:
            raise BadInput(f"--dim gives {name} twice, with different values", "dims")

    def fixed(spec: TensorSpec, axis: int, size: int | str | None) -> int | str | None:
        value = (
            None if isinstance(size, int) else value_of(size_name(spec.name, axis, size), values)
        )
        return size if value is None else value

    return [
        replace(x, shape=tuple(fixed(x, *pair) for pair in enumerate(x.shape or ())))
        for x in inputs
    ]
