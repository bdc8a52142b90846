"""Draws a graph and its feeds from a seed."""

import random
from dataclasses import dataclass

import numpy as np
import onnx

from benchmarks.random_graphs.draft import Draft, Flowing
from benchmarks.random_graphs.steps import STEPS

_MOST_ELEMENTS, _LARGEST_NUMBER = 200_000, 1e4
_NODES = (3, 8)
_ON_SIZES = 6
"""A step's nodes count up to this many. A reshape has more, which only compute its sizes."""


@dataclass(frozen=True)
class RandomGraph:
    seed: int
    model: onnx.ModelProto
    feeds: list[dict]
    """ONNX Runtime takes all of these."""
    spoiled_feeds: list[dict]
    """These have sizes that may disagree, or an index out of range."""
    empty_feeds: list[dict]


def draw(seed):
    draft = _with_first_input(random.Random(seed))
    nodes = draft.random.randint(*_NODES)
    while nodes > 0:
        if longer := _with_step(draft):
            added = len(longer.lines) - len(draft.lines)
            draft, nodes = longer, nodes - (1 if added > _ON_SIZES else added)
    read = {name for node in draft.model().graph.node for name in node.input}
    outputs = [x for x in draft.values[1:] if x.name not in read or draft.random.random() < 0.05]
    spoiled = [draft.feeds[0] | spoiler for spoiler in draft.spoilers]
    empty = [_emptied(draft)] if draft.random.random() < 0.4 else []
    return RandomGraph(seed, draft.model(*outputs), draft.feeds, spoiled, empty)


def _with_first_input(chance):
    """An image, a sequence, a signal or rows. Each size is 1 in some feed."""
    draft, width = Draft(chance, [{}, {}, {}, {}]), chance.choice([3, 16, 16])
    batch = draft.pick("n", "n", 1)
    image = [batch, width, "h", "w"]
    sizes = draft.pick(image, image, [batch, "w", width], [batch, width, "w"], ["w", width])
    values = {
        "n": [2, 1, 3, 1],
        "h": [draft.pick(6, 8), draft.pick(5, 17), 1, 4],
        "w": [draft.pick(8, 12), draft.pick(19, 33, 70), draft.pick(2, 7), 1],
    }
    shapes = [[values[n][i] if n in values else n for n in sizes] for i in range(len(draft.feeds))]
    name = draft.input([draft.normal(*shape) for shape in shapes], sizes)
    draft.values.append(Flowing(name, tuple(map(tuple, shapes))))
    return draft


def _with_step(draft):
    """None if the step does not suit, or makes values too large to compare."""
    longer = draft.copy()
    x = draft.values[-1] if draft.random.random() < 0.85 else draft.pick(*draft.values)
    try:
        results = (name := draft.pick(*STEPS)(longer, x)) and longer.results(name)
    except Exception as error:
        if not type(error).__module__.startswith("onnxruntime"):
            raise
        return None  # Its shape inference refuses the step.
    if not results or not all(0 < y.size <= _MOST_ELEMENTS for y in results):
        return None
    if not all(np.abs(y).max() < _LARGEST_NUMBER for y in results):
        return None
    longer.values.append(Flowing(name, tuple(y.shape for y in results)))
    return longer


def _emptied(draft):
    first, feed = draft.values[0], draft.feeds[0]
    axis = draft.pick(*(i for i in range(first.rank) if not first.fixed(i)))
    return feed | {first.name: np.take(feed[first.name], [], axis)}
