"""The two classification losses."""

from ..graph.moves import checked_indices, elementwise, replaced
from ..graph.values import Scalar, Value, lift, select
from .node import Node, Operator
from .reductions import Along, log_softmax


def _loss(node: Node, log_probabilities: Value) -> Value:
    build, labels, weights = node.build, node.input(1), node.optional(2)
    shape, classes = replaced(log_probabilities.shape, 1), log_probabilities.shape[1]
    for own, size in zip(labels.shape, shape, strict=True):
        build.same(own, size, message="its labels do not fit its scores")
    if weights:
        build.same(weights.count, classes, message="it needs one weight for each class")
    labels, ignored = build.reshape(labels, shape), node.attribute("ignore_index", None)

    def unless_ignored(label: Scalar, x: Scalar) -> Scalar:
        return x if ignored is None else select(label.to("i64").equals(ignored), 0, x)

    counted = elementwise(build, lambda label: unless_ignored(label, label), labels)
    index = checked_indices(build, counted, classes)

    def weight(*at: Scalar) -> Scalar:
        own = weights.at(index(*at)) if weights else lift(1, log_probabilities.type)
        return unless_ignored(labels.at(*at), own)

    def loss(*at: Scalar) -> Scalar:
        chosen = log_probabilities.at(at[0], index(*at), *at[1:])
        return unless_ignored(labels.at(*at), -chosen * weight(*at))

    losses, reduction = build.compute(shape, loss), node.choice("reduction", "mean", "sum", "none")
    if reduction == "none":
        return losses
    along = Along.axes(build, losses, range(losses.rank))
    total = along.reduce("sum", losses)
    if reduction == "sum":
        return total
    return elementwise(build, Scalar.__truediv__, total, along.reduce_terms("sum", weight))


def _softmax_cross_entropy(node: Node) -> list[Value]:
    node.require(node.input().rank >= 2, "its scores have no axis of classes")
    log_probabilities = log_softmax(node.build, node.input(), 1)
    return [_loss(node, log_probabilities), log_probabilities]


OPERATORS: dict[str, Operator] = {
    "NegativeLogLikelihoodLoss": lambda node: _loss(node, node.input()),
    "SoftmaxCrossEntropyLoss": _softmax_cross_entropy,
}
