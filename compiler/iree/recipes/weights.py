"""Lays constant weights out in panels, so that a register tile reads them front to back."""

from ....models.scheme import ceil_div
from ..builder import Builder, Tensor
from ..mlir import Operation, integers, made_by
from .rewriting import Match, comes_from_constants

# Weights that fit the first-level cache have nothing to gain.
_LEAST_WEIGHTS = 16 * 1024


def pack_matmul(match: Match) -> Tensor | None:
    if not is_plain_matmul(match.op) or not comes_from_constants(match.op.operands[1]):
        return None
    x, weights, init = match.operands
    *_, depth, columns = weights.shape
    floats = {x.element, weights.element, init.element} == {"f32"}
    if not floats or depth * columns < _LEAST_WEIGHTS or columns < match.panel:
        return None
    batch = ["b"] * (len(x.shape) - 2)
    return panelled_product(match.build, x, weights, init, match.panel, batch, [*batch, "m"])


def keep_panels_innermost(match: Match) -> Tensor | None:
    """IREE would fold the transpose of attention keys into the product that makes them, when a
    head is as wide as a panel. The product's lanes would then run across the panels."""
    if match.op.name != "linalg.transpose":
        return None
    x, order = match.operands[0], integers(match.op, "permutation")
    heads = made_by(match.op.operands[0], "tensor.expand_shape")
    if heads is None or x.shape[-1] != match.panel or order[-1] == len(order) - 1:
        return None
    if heads.operands[0].type.shape[-1] <= match.panel:
        return None
    match.relied_on.append(heads)
    return match.build.transpose(match.build.barrier(x), order)


def is_plain_matmul(op: Operation) -> bool:
    """Whether it multiplies row-major matrices, with no transposed or broadcast operand."""
    if op.name not in ("linalg.matmul", "linalg.batch_matmul"):
        return False
    # The custom form spells out the maps only where they differ from the usual ones.
    return "indexing_maps" not in op.get_asm(use_local_scope=True, assume_verified=True)


def panelled_product(
    build: Builder,
    x: Tensor,
    weights: Tensor,
    init: Tensor,
    panel: int,
    batch: list[str],
    rows: list[str],
) -> Tensor:
    """init[rows, n] + x[rows, k] @ weights[batch, k, n]. Zeros fill up the last panel."""
    *outer, columns = init.shape
    panels = ceil_div(columns, panel)
    padded = build.pad(init, [*outer, panels * panel])
    product = build.contract(
        [*rows, "p", "n", "k"],
        (x, [*rows, "k"]),
        (build.pack(weights, panel), [*batch, "p", "k", "n"]),
        (build.split(padded, *([size] for size in outer), [panels, panel]), [*rows, "p", "n"]),
    )
    return build.slice(build.merge(product, *[1] * len(rows), 2), init.shape)
