"""Matrix products and convolutions, with a generator for each way to compute them."""

from typing import Protocol

import numpy as np

from ....models.kernels.matmul import LARGEST_SMALL_WEIGHT, Matmul
from ....models.kernels.processor import Processor
from ....models.kernels.scheme import KernelScheme, Variant
from ..code import Code
from ..family import Arrays, Family
from . import (
    candidates,
    cost,
    direct,
    dots,
    grouped_planes,
    rounded,
    rules,
    strassen,
    winograd,
    winograd_1d,
    winograd_inner,
)


class _Algorithm(Protocol):
    """A module that computes a product in one way."""

    def generate(
        self, code: Code, kernel: Matmul, scheme: KernelScheme, processor: Processor
    ) -> None: ...

    def pack(
        self, arrays: Arrays, kernel: Matmul, scheme: KernelScheme, processor: Processor
    ) -> Arrays: ...


_ALGORITHMS: dict[Variant, _Algorithm] = {
    "direct": direct,
    "dots": dots,
    "winograd-1d": winograd_1d,
    "winograd-2": winograd,
    "winograd-4": winograd,
    "winograd-inner": winograd_inner,
    "strassen": strassen,
}


def _generate(code: Code, kernel: Matmul, scheme: KernelScheme, processor: Processor) -> None:
    starts = [x.from_rows for x in scheme.ranges or ()]
    rows = code.extent(kernel.rows, *(x.outputs for x in kernel.windows)) if starts else 0
    for place in code.each_range(rows, starts):
        own = scheme.by_range[place]
        generator = grouped_planes if kernel.has_planar_result else _algorithm(kernel, own)
        generator.generate(code, kernel, own, processor)


def _pack(arrays: Arrays, kernel: Matmul, scheme: KernelScheme, processor: Processor) -> Arrays:
    """All ranges lay their weights out alike, but a variant may need more arrays beside them."""
    if kernel.has_planar_result:
        return {}
    packed = Arrays()
    for own in {x.variant: x for x in scheme.by_range}.values():
        packed |= _algorithm(kernel, own).pack(arrays, kernel, own, processor)
    return packed


def _algorithm(kernel: Matmul, scheme: KernelScheme) -> _Algorithm:
    if kernel.rounded_run:
        return rounded
    return _ALGORITHMS[scheme.variant]


def _seeded_constants(kernel: Matmul, random: np.random.Generator) -> Arrays:
    count = kernel.tensors["weights"].count
    if kernel.small_weights:
        largest = LARGEST_SMALL_WEIGHT
        return {"weights": random.integers(-largest, largest + 1, count, np.int8)}
    if kernel.weights != "u4":
        return {}
    shape = (kernel.fixed_depth // kernel.weight_block, kernel.fixed_columns)
    return {
        "weights": random.integers(0, 256, count // 2, np.uint8),
        "weight_scales": random.random(shape, np.float32) / 64,
        "weight_zero_points": np.full(shape, 8, np.float32),
    }


FAMILY = Family[Matmul](
    generate=_generate,
    tiles=candidates.tiles,
    work=cost.work,
    violation=rules.violation,
    variants=tuple(_ALGORITHMS),
    blocks=candidates.blocks,
    ranked_as=candidates.with_several_rows,
    shortlist=candidates.suiting_one_image,
    options=(
        {"packs_inputs": True},
        {"columns_first": True},
        {"fetch_ahead": 0},
        {"fetch_ahead": 2},
    ),
    pack=_pack,
    shares_weights=rules.shares_weights,
    seeded_constants=_seeded_constants,
    products_a_lane=cost.products_a_lane,
)
