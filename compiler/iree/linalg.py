"""Spells linalg's ops. All the linalg that tiletune writes is written here."""

from collections.abc import Sequence
from typing import Protocol

Dims = Sequence[str]


class Typed(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def type(self) -> str: ...


def named(op: str, inputs: Sequence[Typed], outputs: Sequence[Typed], attributes: str = "") -> str:
    return f"{op} {attributes} {_operands(inputs, outputs)} -> ({_types(outputs)})"


def generic(
    maps: str, kinds: Sequence[str], inputs: Sequence[Typed], outputs: Sequence[Typed], body: str
) -> str:
    """`body` is from `block`."""
    iterators = ", ".join(f'"{kind}"' for kind in kinds)
    header = f"linalg.generic {{{maps}, iterator_types = [{iterators}]}}"
    return f"{header} {_operands(inputs, outputs)} {{\n{body}\n}} -> ({_types(outputs)})"


def block(arguments: Sequence[Typed], steps: str, yielded: Sequence[Typed]) -> str:
    listed = ", ".join(f"{x.name}: {x.type}" for x in arguments)
    return f"^bb0({listed}):\n{steps}\nlinalg.yield {_values(yielded)}"


def indexing_maps(loops: Dims, operands: Sequence[Dims]) -> str:
    maps = (f"affine_map<({', '.join(loops)}) -> ({', '.join(dims)})>" for dims in operands)
    return f"indexing_maps = [{', '.join(maps)}]"


def transpose(source: Typed, target: Typed, order: Sequence[int]) -> str:
    return f"linalg.transpose {_operands([source], [target])} permutation = {list(order)}"


def packing(
    op: str,
    source: Typed,
    target: Typed,
    tiles: dict[int, int],
    order: Sequence[int],
    padding: Typed | None,
) -> str:
    """`linalg.pack` or `linalg.unpack`, with the tile of each dimension that is tiled."""
    padded = f"padding_value({_values([padding])})" if padding else ""
    permuted = f"outer_dims_perm = {list(order)}" if order else ""
    return (
        f"{op} {source.name} {padded} {permuted} inner_dims_pos = {list(tiles)}"
        f" inner_tiles = {list(tiles.values())} into {target.name} : {source.type} -> {target.type}"
    )


def _operands(inputs: Sequence[Typed], outputs: Sequence[Typed]) -> str:
    return f"{f'ins({_values(inputs)}) ' if inputs else ''}outs({_values(outputs)})"


def _values(values: Sequence[Typed]) -> str:
    return f"{', '.join(x.name for x in values)} : {_types(values)}"


def _types(values: Sequence[Typed]) -> str:
    return ", ".join(x.type for x in values)
