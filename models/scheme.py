"""What the schemes of all targets share."""

from abc import abstractmethod
from functools import cached_property
from math import log2
from typing import Annotated

from pydantic import Field

from .signature import MAX_LOOPS, Signature
from .values import Hyphenated, digest

Tile = Annotated[int, Field(ge=0, le=2**31 - 1, strict=True)]
TileList = Annotated[tuple[Tile, ...], Field(max_length=MAX_LOOPS)]


class Scheme(Hyphenated):
    """One way to tile a dispatch. It is complete when made, and nothing adjusts it afterwards."""

    @abstractmethod
    def levels(self) -> dict[str, tuple[int, ...]]:
        """Tile sizes by level, outermost first; one size a loop, and 0 leaves the loop untiled."""

    @abstractmethod
    def switches(self) -> dict[str, str]:
        """The choices that are no tile sizes."""

    @property
    def main_tiles(self) -> tuple[int, ...]:
        """The level that matters most, which `--tiles` sets."""
        return next(iter(self.levels().values()))

    @cached_property
    def key(self) -> str:
        return digest(self.to_json())

    def knobs(self, signature: Signature) -> dict[str, float]:
        """The tiles as coordinates for a search, in which a doubling is one step."""
        return {
            f"{level}.{loop}": log2(tile or size)
            for level, tiles in self.levels().items()
            for loop, (tile, size) in enumerate(zip(tiles, signature.sizes, strict=True))
        }

    def __str__(self) -> str:
        levels = [f"{name} {'x'.join(map(str, tiles))}" for name, tiles in self.levels().items()]
        return ", ".join([*levels, *self.switches().values()])


def wrong_shape(signature: Signature, scheme: Scheme) -> str | None:
    """Why the lists of a scheme cannot belong to this dispatch."""
    for level, tiles in scheme.levels().items():
        if len(tiles) != len(signature.loops):
            return f"{level} has {len(tiles)} sizes for {len(signature.loops)} loops"
    return None


def spans(tiles: tuple[int, ...], sizes: tuple[int, ...]) -> tuple[int, ...]:
    """How many iterations one tile covers. A size is an upper bound, and 0 means all."""
    return tuple(min(tile or size, size) for tile, size in zip(tiles, sizes, strict=True))


def divisors(number: int, limit: int) -> list[int]:
    return [d for d in range(1, min(number, limit) + 1) if number % d == 0]


def ceil_div(number: int, by: int) -> int:
    return -(-number // by)
