"""A kernel's scheme: its variant, register tile, cache blocks and split over threads."""

from operator import not_
from typing import Annotated, Literal

from pydantic import Field

from ..scheme import Scheme
from ..values import Hyphenated, is_none

Variant = Literal[
    "direct", "dots", "strassen", "winograd-1d", "winograd-2", "winograd-4", "winograd-inner"
]
WINOGRAD_SIDES: dict[Variant, int] = {"winograd-2": 2, "winograd-4": 4}
MAX_RANGES = 3
_Size = Annotated[int, Field(ge=0, le=2**31 - 1, strict=True)]


class KernelTileSizes(Hyphenated):
    cache: tuple[_Size, _Size, _Size] = Field(description="A block; 0 is the whole loop.")
    vector: tuple[_Size, _Size, _Size] = Field(
        description="The rows and columns held in registers, and how many steps are unrolled."
    )


class RowRange(Hyphenated):
    """What takes the place of a scheme's variant and tiles in calls with many rows."""

    from_rows: _Size
    variant: Variant
    tile_sizes: KernelTileSizes


class KernelScheme(Scheme):
    variant: Variant
    tile_sizes: KernelTileSizes
    workgroups: int = Field(ge=1, le=4096, description="They share the blocks.")
    columns_first: bool = Field(
        default=False,
        exclude_if=not_,
        description="Whether the loop over a product's panels lies around that over its blocks.",
    )
    packs_inputs: bool = Field(
        default=False,
        exclude_if=not_,
        description="Whether a block's rows of floats are copied before they are multiplied.",
    )
    fetch_ahead: Literal[0, 1, 2] = Field(
        default=1,
        exclude_if=lambda blocks: blocks == 1,
        description="How many blocks ahead a product asks for its weights; with 0 it does not.",
    )
    ranges: Annotated[tuple[RowRange, ...], Field(max_length=MAX_RANGES)] | None = Field(
        default=None,
        exclude_if=is_none,
        description="In rising order. If left out, a build chooses them for its typical sizes.",
    )

    def in_range(self, rows: RowRange) -> "KernelScheme":
        return KernelScheme(
            variant=rows.variant, tile_sizes=rows.tile_sizes, workgroups=self.workgroups
        )

    @property
    def by_range(self) -> list["KernelScheme"]:
        """A scheme without ranges for each range, the one for the fewest rows first."""
        if not self.ranges:
            return [self]
        first = KernelScheme.model_validate(self.to_json() | {"ranges": None})
        return [first, *map(self.in_range, self.ranges)]

    @property
    def tile_rows(self) -> int:
        return self.tile_sizes.vector[0]

    @property
    def tile_columns(self) -> int:
        return self.tile_sizes.vector[1]

    @property
    def unrolled(self) -> int:
        return self.tile_sizes.vector[2]

    @property
    def block_rows(self) -> int:
        return self.tile_sizes.cache[0]

    @property
    def block_columns(self) -> int:
        return self.tile_sizes.cache[1]

    @property
    def block_depth(self) -> int:
        return self.tile_sizes.cache[2]

    @property
    def winograd_side(self) -> int | None:
        """The side of the square of outputs that one Winograd transform gives."""
        return WINOGRAD_SIDES.get(self.variant)

    def levels(self) -> dict[str, tuple[int, ...]]:
        return {"cache": self.tile_sizes.cache, "vector": self.tile_sizes.vector}

    @property
    def main_tiles(self) -> tuple[int, ...]:
        return self.tile_sizes.vector

    def switches(self) -> dict[str, str]:
        plural = "s" * (self.workgroups != 1)
        always = {"variant": self.variant, "workgroups": f"{self.workgroups} workgroup{plural}"}
        ranges = {
            f"from {x.from_rows}": f"from {x.from_rows} rows: {self.in_range(x)}"
            for x in self.ranges or ()
        }
        return always | self.options | ranges

    @property
    def options(self) -> dict[str, str]:
        """The choices that only a search makes, where they are not the default."""
        choices = (
            ("columns-first", self.columns_first, "columns first"),
            ("packs-inputs", self.packs_inputs, "packed inputs"),
            ("fetch-ahead", self.fetch_ahead != 1, f"weights fetched {self.fetch_ahead} ahead"),
        )
        return {name: words for name, is_made, words in choices if is_made}
