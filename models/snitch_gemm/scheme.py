"""A scheme for the GEMM kernel, in the format that Myrtle writes for it."""

from typing import Self

from pydantic import ConfigDict, StrictBool, field_validator

from ..scheme import Scheme, spans
from ..snitch.scheme import ThreeLists
from ..snitch.tiling import K, M, N, Triple
from .tiling import GemmTiling

LOOP_ORDER = (M, N, K)
"""Outermost first. The kernel has no other."""
_ORDER_LISTS = tuple((loop, 0) for loop in LOOP_ORDER)


class GemmScheme(Scheme):
    """Only the tile sizes are a choice. The other fields are there because the format has them."""

    model_config = ConfigDict(extra="ignore", validate_by_name=False)

    tile_sizes: ThreeLists
    loop_order: ThreeLists = _ORDER_LISTS
    dual_buffer: StrictBool = True

    @classmethod
    def of(cls, tiles: tuple[int, ...]) -> Self:
        return cls.model_validate({"tile-sizes": [[size] for size in tiles]})

    def tiling(self, shape: Triple) -> GemmTiling:
        m, n, k = spans(self.main_tiles, shape)
        return GemmTiling(shape, (m, n, k))

    def levels(self) -> dict[str, tuple[int, ...]]:
        return {"l1": tuple(tile for tile, *_ in self.tile_sizes)}

    def switches(self) -> dict[str, str]:
        return {}

    @field_validator("loop_order")
    @classmethod
    def _use_the_kernels_order(cls, _: ThreeLists) -> ThreeLists:
        """The kernel's build never reads this field, so files may hold any order."""
        return _ORDER_LISTS

    @field_validator("dual_buffer")
    @classmethod
    def _require_two_buffers(cls, dual: bool) -> bool:
        if not dual:
            raise ValueError("snitch-gemm always uses two buffers")
        return dual
