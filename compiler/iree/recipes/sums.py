"""Sums rows lane by lane, for softmax and norms. IREE adds a row's floats one after another."""

from ..builder import Tensor
from ..mlir import children
from .rewriting import Match

_LEAST_VECTORS = 4
_ADD = "%y = arith.addf %x0, %out : f32"


def lane_sums(match: Match) -> Tensor | None:
    if match.op.name != "linalg.generic" or [x.element for x in match.operands] != ["f32"] * 2:
        return None
    (x, init), lanes, build = match.operands, match.panel // 4, match.build
    if len(x.shape) < 2 or lanes < 2 or x.shape[-1] % lanes or x.shape[-1] < _LEAST_VECTORS * lanes:
        return None
    *rows, last = (f"d{axis}" for axis in range(len(x.shape)))
    read, written = (
        [str(index) for index in m.value.results] for m in match.op.attributes["indexing_maps"]
    )
    body = children(match.op)
    adds = [op.name for op in body] == ["arith.addf", "linalg.yield"] and len(
        set(body[0].operands) & set(body[0].block.arguments)
    ) == 2
    if not adds or read != [*rows, last] or written not in (rows, [*rows, "0"]):
        return None
    vectors = build.split(x, *([size] for size in x.shape[:-1]), [x.shape[-1] // lanes, lanes])
    zeros = build.zeros([*x.shape[:-1], lanes], "f32")
    partial = build.generic(
        [*rows, last, "v"], [(vectors, [*rows, "v", last])], (zeros, [*rows, last]), _ADD
    )
    return build.generic([*rows, last], [(partial, [*rows, last])], (init, written), _ADD)
