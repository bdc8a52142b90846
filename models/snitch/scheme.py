"""A Snitch scheme, spelled exactly as Quidditch reads it."""

from typing import Annotated, Self

from pydantic import ConfigDict, Field, StrictBool, model_validator

from ..scheme import Scheme, Tile
from .tiling import MEASURED_ORDER, K, M, N, Tiling, Triple

# Quidditch reads the first number of each list, and reads out of bounds if there is none.
_First = Annotated[tuple[Tile, ...], Field(min_length=1, max_length=8)]
ThreeLists = Annotated[tuple[_First, ...], Field(min_length=3, max_length=3)]


class SnitchScheme(Scheme):
    model_config = ConfigDict(extra="ignore", validate_by_name=False)

    tile_sizes: ThreeLists
    loop_order: ThreeLists
    dual_buffer: StrictBool

    @classmethod
    def of(
        cls, tiles: tuple[int, ...], order: tuple[int, ...] = MEASURED_ORDER, dual: bool = True
    ) -> Self:
        fields = {"tile-sizes": [[t] for t in tiles], "loop-order": [[loop, 0] for loop in order]}
        return cls.model_validate({**fields, "dual-buffer": dual})

    @classmethod
    def of_tiling(cls, tiling: Tiling) -> Self:
        tiles = (
            tile * (tile != size) for tile, size in zip(tiling.tile, tiling.shape, strict=True)
        )
        return cls.of(tuple(tiles), tiling.order, tiling.dual_buffer)

    @property
    def order(self) -> tuple[int, ...]:
        return tuple(loop for loop, *_ in self.loop_order)

    def tiling(self, shape: Triple) -> Tiling:
        m, n, k = (self.tile_sizes[loop][0] or shape[loop] for loop in (M, N, K))
        return Tiling(shape, (m, n, k), self.order, self.dual_buffer)

    def levels(self) -> dict[str, tuple[int, ...]]:
        return {"l1": tuple(tile for tile, *_ in self.tile_sizes)}

    def switches(self) -> dict[str, str]:
        return {
            "loop-order": f"order {''.join('MNK'[loop] for loop in self.order)}",
            "dual-buffer": "dual-buffered" if self.dual_buffer else "single-buffered",
        }

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if sorted(self.order) != [M, N, K]:
            raise ValueError("loop-order must name each of the dimensions 0, 1 and 2 once")
        return self
