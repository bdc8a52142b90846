"""Matrix products and determinants."""

from ..graph.builder import Builder
from ..graph.elements import is_floating
from ..graph.moves import aligned, broadcast_shape, broadcast_to, elementwise, stretched, transposed
from ..graph.values import Scalar, Value, select
from .node import Node, Operator
from .tensors import Refused

_LARGEST_DETERMINANT = 64
"""In rows, each of which takes a few layers."""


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


def gemm(node: Node) -> Value:
    build, a, b, c = node.build, node.input(0), node.input(1), node.optional(2)
    node.require(b.rank == 2 and (a.rank == 2 or node.opset >= 29), "it multiplies only matrices")
    node.without_effect("broadcast")
    if node.attribute("transA", 0) and a.rank > 1:
        a = transposed(build, a, (*range(a.rank - 2), a.rank - 1, a.rank - 2))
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


def _det(node: Node) -> Value:
    build, x = node.build, node.input()
    node.require(x.rank >= 2, "its input is no matrix")
    side = node.fixed(build.same(*x.shape[-2:], message="its matrices are not square"), "side")
    if side > _LARGEST_DETERMINANT:
        raise Refused(f"of more than {_LARGEST_DETERMINANT} rows")
    x, total = build.reshape(x, (*x.shape[:-2], side, side)), build.full(x.shape[:-2], 1, x.type)
    for _ in range(side):
        factor, x = _eliminated(build, x)
        total = elementwise(build, Scalar.__mul__, total, factor)
    return total


def _eliminated(build: Builder, x: Value) -> tuple[Value, Value]:
    """A step of Gaussian elimination: the determinant is a factor times a smaller matrix's."""
    *batch, side, _ = x.shape
    largest = build.reduce("max", batch, [side], lambda at, row: abs(x.at(*at, *row, 0)))
    pivots = build.reduce(
        "min",
        batch,
        [side],
        lambda at, row: select(abs(x.at(*at, *row, 0)) < largest.at(*at), side - 1, *row),
    )

    def factor(*at: Scalar) -> Scalar:
        pivot = x.at(*at, pivots.at(*at), 0)
        return select((pivots.at(*at) & 1).equals(0), pivot, -pivot)

    def remaining(*point: Scalar) -> Scalar:
        *at, i, j = point
        chosen = pivots.at(*at)
        row, pivot = select(i < chosen, i, i + 1), x.at(*at, chosen, 0)
        ratio = select(pivot.equals(0), 0, x.at(*at, row, 0) / pivot)
        return x.at(*at, row, j + 1) - ratio * x.at(*at, chosen, j + 1)

    return build.compute(batch, factor), build.compute((*batch, side - 1, side - 1), remaining)


OPERATORS: dict[str, Operator] = {
    "Det": _det,
    "Gemm": gemm,
    "MatMul": _matmul,
    "com.microsoft.FusedMatMul": _fused_matmul,
    "com.microsoft.TransposeMatMul": _fused_matmul,
}
