"""Runs the kernel's schedule on NumPy arrays, with its own addresses and buffers."""

from collections.abc import Iterable

import numpy as np

from ....models.regression import Floats
from ....models.snitch_gemm.schedule import PipelineStep, Product
from ....models.snitch_gemm.tiling import GemmTiling
from ..snitch.replay import land

_FULL_TRIPS = 3


def shortened(tiling: GemmTiling) -> GemmTiling:
    """The same tiles and remainders on a shape with at most three full tiles along each loop.

    Further trips repeat what these do, so a check of any shape takes about the same time.
    """
    m, n, k = (
        min(size, _FULL_TRIPS * tile + size % tile)
        for size, tile in zip(tiling.shape, tiling.tile, strict=True)
    )
    return GemmTiling((m, n, k), tiling.tile)


def gives_product(
    tiling: GemmTiling, steps: Iterable[PipelineStep], seed: int, eager: bool = False
) -> bool:
    """Whether the steps compute the product of random inputs.

    A step's transfers land after its arithmetic, or with `eager` before it.
    """
    (rows, columns, depth), (m, n, k) = tiling.shape, tiling.tile
    a, b = map(np.random.default_rng(seed).standard_normal, ((rows, depth), (depth, columns)))
    sizes = {"A": m * k, "B": k * n, "C": m * n}
    # NaN shows in the result if a word is used that was never written.
    memory = {f"{x}{copy}": np.full(size, np.nan) for x, size in sizes.items() for copy in (0, 1)}
    memory |= {"A": a.ravel(), "B": b.ravel(), "C": np.full(rows * columns, np.nan)}
    for step in steps:
        if step.product and not eager:
            _multiply(step.product, *(memory[name] for name in step.buffers))
        for transfer in step.transfers:
            land(memory, transfer)
        if step.product and eager:
            _multiply(step.product, *(memory[name] for name in step.buffers))
    return np.allclose(memory["C"], (a @ b).ravel(), 1e-10, 1e-10)


def _multiply(product: Product, a: Floats, b: Floats, c: Floats) -> None:
    m, n, k = product.sizes
    result = a[: m * k].reshape(m, k) @ b[: k * n].reshape(k, n)
    c[: m * n] = result.ravel() + (c[: m * n] if product.accumulates else 0)
