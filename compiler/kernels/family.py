"""All that is particular to a family of kernels, as one record."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from ...models.kernels.description import KernelDescription
from ...models.kernels.processor import Processor
from ...models.kernels.scheme import KernelScheme, Variant
from .code import Code
from .costs import Work
from .tiling import NO_BLOCKS, TileShape

Arrays = dict[str, NDArray[Any]]
K = TypeVar("K", bound=KernelDescription)


def _without_blocks(
    kernel: KernelDescription, scheme: KernelScheme, processor: Processor
) -> str | None:
    return f"{kernel.name} has no blocks" if any(scheme.tile_sizes.cache) else None


@dataclass(frozen=True)
class Family(Generic[K]):
    """A small family gives the first three fields alone.

    Its candidates are each variant's tiles, with each tile's blocks, shared among several counts
    of workgroups. Those that are legal are ranked by their `work`.
    """

    generate: Callable[[Code, K, KernelScheme, Processor], None]
    """Writes the loop nest."""
    tiles: Callable[[K, Variant, Processor], Iterable[TileShape]]
    """The register tiles worth trying. Their columns fill whole vectors."""
    work: Callable[[K, KernelScheme, Processor], Work]
    """The cost model."""
    violation: Callable[[K, KernelScheme, Processor], str | None] = _without_blocks
    """The rule of the family's own that a scheme breaks, if any."""
    variants: tuple[Variant, ...] = ("direct",)
    blocks: Callable[[K, Variant, TileShape, Processor], Iterable[TileShape]] = (
        lambda kernel, variant, tile, processor: [NO_BLOCKS]
    )
    """The cache blocks worth trying with a tile."""
    ranked_as: Callable[[K], K] = lambda kernel: kernel
    """The kernel at the sizes for which its candidates are chosen."""
    shortlist: Callable[[K, list[KernelScheme], Processor], list[KernelScheme]] = (
        lambda kernel, ranked, processor: ranked
    )
    """Drops ranked candidates that would do badly at other sizes than the typical ones."""
    options: tuple[dict[str, Any], ...] = ()
    """Changes to a scheme that the cost model cannot rank, for a search to try."""
    pack: Callable[[Arrays, K, KernelScheme, Processor], Arrays] = (
        lambda arrays, kernel, scheme, processor: {}
    )
    """The arrays that the code reads in place of the kernel's constants, or beside them."""
    shares_weights: Callable[[K, KernelScheme, KernelScheme], bool] = lambda kernel, a, b: False
    """Whether two schemes can serve two ranges of rows from one copy of the weights."""
    seeded_constants: Callable[[K, np.random.Generator], Arrays] = lambda kernel, random: {}
    """For a probe, those constants for which small random numbers will not do."""
    products_a_lane: Callable[[K, Processor], int] = lambda kernel, processor: 1
    """How many multiplications one instruction does in each lane."""
