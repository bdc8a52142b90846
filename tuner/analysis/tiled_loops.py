"""The loops that a scheme tiles, and how it cuts them."""

from dataclasses import dataclass

from ...compiler.kernels.matmul.layout import product_rows, strassen_depth
from ...models.kernels.matmul import Matmul
from ...models.kernels.scheme import KernelScheme
from ...models.scheme import Scheme, ceil_div, spans
from ...models.signature import Signature


@dataclass(frozen=True)
class TiledLoop:
    name: str
    size: int
    reduces: bool
    tiles: dict[str, int]
    """By level, outermost first: how many iterations a tile covers."""

    @property
    def blocks(self) -> int:
        """How many tiles the outermost level has."""
        return ceil_div(self.size, next(iter(self.tiles.values())))


def loop_names(signature: Signature) -> list[str]:
    if signature.kernel:
        return list(signature.kernel.loop_names)
    return [f"d{position}" for position in range(len(signature.loops))]


def tiled_loops(signature: Signature, scheme: Scheme) -> list[TiledLoop]:
    """A fast variant tiles other loops than the signature's, such as squares of pixels."""
    names, sizes, kernel = loop_names(signature), list(signature.sizes), signature.kernel
    if isinstance(kernel, Matmul) and isinstance(scheme, KernelScheme):
        sizes[0] = product_rows(kernel, scheme.variant)
        if side := scheme.winograd_side:
            names[0] = f"squares of {side}x{side} pixels"
        elif scheme.variant == "winograd-1d":
            names[0] = f"pairs of {names[0]}"
        elif scheme.variant == "strassen":
            names[0], names[2] = f"pairs of {names[0]}", "half the depth"
            sizes[2] = strassen_depth(kernel)
    levels, around = dict[str, tuple[int, ...]](), tuple(sizes)
    for level, tiles in scheme.levels().items():
        levels[level] = around = spans(tiles, around)
    return [
        TiledLoop(name, size, i in signature.reductions, {x: levels[x][i] for x in levels})
        for i, (name, size) in enumerate(zip(names, sizes, strict=True))
    ]
