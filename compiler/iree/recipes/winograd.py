"""Winograd's convolution as linalg ops that IREE compiles. `kernels/winograd.py` has the method.

The filter's transform is constant, so IREE computes it at compile time.
"""

import numpy as np

from ....models.scheme import ceil_div
from ...kernels.matmul.winograd import matrices
from ..builder import Builder, Tensor
from .convolutions import Convolution

# The transformed filter is larger than the filter, and must be used this often to pay its load.
_LEAST_BLOCKS = 16
_LEAST_CHANNELS = 16
# A core does about this many multiply-adds while one weight comes from memory.
_PRODUCTS_A_LOAD = 24


def winograd(c: Convolution) -> Tensor | None:
    batch, height, width, features = c.shape
    plain = c.filter.shape[:2] == (3, 3) and c.strides == c.dilations == (1, 1)
    channels = c.filter.shape[2]
    if not plain or not c.constant_filter or min(channels, features) < _LEAST_CHANNELS:
        return None
    blocks = {m: batch * ceil_div(height, m) * ceil_div(width, m) for m in (4, 2)}
    usable = [m for m, count in blocks.items() if count >= _LEAST_BLOCKS]
    if not usable:
        return None
    m = min(usable, key=lambda m: (m + 2) ** 2 * (blocks[m] + _PRODUCTS_A_LOAD))
    build, rows, columns, points = c.build, ceil_div(height, m), ceil_div(width, m), (m + 2) ** 2
    output_matrix, filter_matrix, _ = matrices(m)
    panel = c.panel if features % c.panel == 0 else features

    filters = build.contract(
        ["p", "o", "c", "f", "k"],
        (build.constant(np.kron(filter_matrix, filter_matrix)), ["p", "k"]),
        (
            build.split(
                build.merge(c.filter, 2, 1, 1), [9], [channels], [features // panel, panel]
            ),
            ["k", "c", "o", "f"],
        ),
        (build.zeros([points, features // panel, channels, panel], "f32"), ["p", "o", "c", "f"]),
    )
    image = build.slice(c.image, [batch, height + 2, width + 2, channels])
    image = build.pad(image, [batch, rows * m + 2, columns * m + 2, channels])
    products = build.contract(
        ["p", "t", "o", "f", "c"],
        (_transform_image(build, image, m), ["p", "t", "c"]),
        (filters, ["p", "o", "c", "f"]),
        (build.zeros([points, blocks[m], features // panel, panel], "f32"), ["p", "t", "o", "f"]),
    )
    products = build.merge(build.barrier(products), 1, 1, 2)
    products = build.split(products, [points], [batch, rows, columns], [features])
    gather = np.kron(output_matrix, output_matrix).reshape(m, m, points)
    output = build.contract(
        ["n", "r", "y", "q", "x", "f", "p"],
        (build.constant(gather), ["y", "x", "p"]),
        (products, ["p", "n", "r", "q", "f"]),
        (
            build.zeros([batch, rows, m, columns, m, features], "f32"),
            ["n", "r", "y", "q", "x", "f"],
        ),
    )
    return build.slice(build.merge(output, 1, 2, 2, 1), c.shape)


def _transform_image(build: Builder, image: Tensor, m: int) -> Tensor:
    """B^T d B for every block, one axis at a time, as [point, block, channel]."""
    half = _transform_axis(build, image, m, axis=1, point_axis=0)
    whole = _transform_axis(build, build.barrier(half), m, axis=3, point_axis=1)
    return build.merge(build.barrier(whole), 2, 3, 1)


def _transform_axis(build: Builder, x: Tensor, m: int, axis: int, point_axis: int) -> Tensor:
    """Blocks overlap, which IREE cannot vectorize; strided slices of them it can."""
    rank = range(len(x.shape))
    shape = [(size - 2) // m if i == axis else size for i, size in enumerate(x.shape)]
    dims = [f"d{i}" for i in rank]
    inputs: list[tuple[Tensor, list[str]]] = []
    body: list[str] = []
    for k, column in enumerate(matrices(m)[2].T):
        starts, steps = [k * (i == axis) for i in rank], [m if i == axis else 1 for i in rank]
        inputs += [(build.slice(x, shape, starts, steps), dims), (build.constant(column), ["i"])]
        body.append(f"%{'t' if k else 's'}{k} = arith.mulf %x{2 * k}, %x{2 * k + 1} : f32")
        if k:
            body.append(f"%{'y' if k == m + 1 else f's{k}'} = arith.addf %s{k - 1}, %t{k} : f32")
    loops = [*dims[:point_axis], "i", *dims[point_axis:]]
    out = build.empty([*shape[:point_axis], m + 2, *shape[point_axis:]], "f32")
    return build.generic(loops, inputs, (out, loops), "\n".join(body))
