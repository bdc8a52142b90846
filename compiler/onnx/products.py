"""Matrix products."""

from ..graph.builder import Builder
from ..graph.elements import is_floating
from ..graph.moves import aligned, broadcast_shape, broadcast_to, elementwise, stretched, transposed
from ..graph.values import Scalar, Value
from .node import Node, Operator


def matmul(build: Builder, a: Value, b: Value) -> Value:
    """As NumPy's: batches are broadcast, and a vector has no rows or no columns. Of one type."""
    build.require(int(a.rank > 0 and b.rank > 0), "it cannot multiply a scalar")
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.rank > 1 else ()
    depth = build.same(a.shape[-1], b.shape[-2:][0], message="its inputs' inner sizes differ")
    batch = broadcast_shape(build, a.shape[:-2], b.shape[:-2])
    left = build.reshape(a, (*a.shape[:-2], *rows, depth))
    right = build.reshape(b, (*b.shape[:-2], depth, *columns))
    left = stretched(build, left, (*batch, *rows, depth))
    right = stretched(build, right, (*batch, depth, *columns))
    first, last = len(batch), len(batch) + len(rows)
    return build.reduce(
        "sum",
        (*batch, *rows, *columns),
        [depth],
        lambda at, over: (
            aligned(left, [*at[:last], *over]) * aligned(right, [*at[:first], *over, *at[last:]])
        ),
    )


def _scaled(build: Builder, x: Value, factor: float) -> Value:
    def times(element: Scalar) -> Scalar:
        if is_floating(x.type) or factor == int(factor):
            return element * factor
        return (element.to("f64") * factor).to(x.type)

    return elementwise(build, times, x)


def _matmul(node: Node) -> Value:
    return matmul(node.build, node.input(0), node.input(1))


def _gemm(node: Node) -> Value:
    build, a, b, c = node.build, node.input(0), node.input(1), node.optional(2)
    node.require(a.rank == b.rank == 2, "it multiplies only matrices")
    node.without_effect("broadcast")
    a = transposed(build, a, (1, 0)) if node.attribute("transA", 0) else a
    b = transposed(build, b, (1, 0)) if node.attribute("transB", 0) else b
    y = _scaled(build, matmul(build, a, b), node.attribute("alpha", 1.0))
    if (beta := node.attribute("beta", 1.0)) == 0 or c is None:
        return y
    return elementwise(
        build, Scalar.__add__, y, broadcast_to(build, _scaled(build, c, beta), y.shape)
    )


def _fused_matmul(node: Node) -> Value:
    def operand(position: int, letter: str) -> Value:
        x = node.input(position)
        order = list(range(x.rank))
        if node.attribute(f"transBatch{letter}", 0):
            node.require(x.rank >= 3, "an input has no batch to transpose")
            order = [*order[1:-1], 0, order[-1]]
        if node.attribute(f"trans{letter}", 0):
            order[-2:] = reversed(order[-2:])
        return transposed(node.build, x, order)

    product = matmul(node.build, operand(0, "A"), operand(1, "B"))
    return _scaled(node.build, product, node.attribute("alpha", 1.0))


OPERATORS: dict[str, Operator] = {
    "Gemm": _gemm,
    "MatMul": _matmul,
    "com.microsoft.FusedMatMul": _fused_matmul,
    "com.microsoft.TransposeMatMul": _fused_matmul,
}
