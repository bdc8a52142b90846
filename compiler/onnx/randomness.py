"""Random operators.

A number is a hash of its position, of the node's seed or else its name, and of how often the node
has run. So each call gets new noise, a module that is loaded anew repeats itself, and no element
waits for another. The hash is Threefry-2x32 (Salmon and others, "Parallel random numbers: as easy
as 1, 2, 3"), which needs only 32-bit sums, shifts and exclusive ors.
"""

import math
from collections.abc import Callable, Sequence
from hashlib import blake2b
from typing import Any

import numpy as np

from ..graph import sizes
from ..graph.builder import Builder, definition, flat_position
from ..graph.elements import Array
from ..graph.evaluating import Evaluator
from ..graph.moves import elementwise, sliced
from ..graph.sizes import Size
from ..graph.values import Scalar, Value, lift, maximum, select
from . import functions
from .casts import rounded
from .node import Node, Operator
from .reductions import Along
from .tensors import Tensor, dtype_of, held_as, onnx

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_KEY_PARITY = 0x1BD11BDA
_ROUNDS = 13
"""The fewest with which its authors found it to pass all of BigCrush."""
_FRACTION_BITS = 23

Attribute = Callable[[str, Any], Any]
"""From an attribute's name and its default to its value."""


def first_noise(node: Any, count: int) -> Array:
    """The first elements, in row-major order, that a `NodeProto` gives in a module's first call.

    For Bernoulli and Multinomial they are the uniform numbers behind the result. Bernoulli gives 1
    where its number is below the probability, and Multinomial the first class whose cumulative
    probability is above it. The elements are f32, as they are before a cast to the node's type.
    """
    given = {x.name: onnx.helper.get_attribute_value(x) for x in node.attribute}
    build = Builder(name=node.name)
    noise = _noise(build, node.op_type, given.get, [count])
    return np.array(Evaluator(definition).run(build.graph((), [noise]), [])[0])


def _noise(build: Builder, op: str, attribute: Attribute, shape: Sequence[Size]) -> Value:
    seed, runs = attribute("seed", None), build.count_runs()
    digest = blake2b(repr(build.name if seed is None else seed).encode(), digest_size=8).digest()
    key = int.from_bytes(digest[:4], "little"), int.from_bytes(digest[4:], "little")

    def element(*at: Scalar) -> Scalar:
        counter = flat_position(at, shape).to("u32"), lift(runs % 2**31, "i32").bitcast("u32")
        first, second = map(_fraction, _threefry(counter, key))
        if op.startswith("RandomNormal"):  # Box and Muller's transform.
            radius = functions.sqrt(maximum(functions.log(first) * -2, 0))
            normal = radius * functions.sin(second * (2 * math.pi))
            return normal * attribute("scale", 1.0) + attribute("mean", 0.0)
        if op.startswith("RandomUniform"):
            low, high = attribute("low", 0.0), attribute("high", 1.0)
            return first * (high - low) + low
        return first

    return build.compute(shape, element)


def _threefry(counter: tuple[Scalar, Scalar], key: tuple[int, int]) -> tuple[Scalar, Scalar]:
    keys = (*key, key[0] ^ key[1] ^ _KEY_PARITY)
    a, b = counter[0] + keys[0], counter[1] + keys[1]
    for number in range(_ROUNDS):
        a, rotation = a + b, _ROTATIONS[number % len(_ROTATIONS)]
        b = (b << rotation | b >> 32 - rotation) ^ a
        if number % 4 == 3:
            turn = number // 4 + 1
            a, b = a + keys[turn % 3], b + (keys[(turn + 1) % 3] + turn)
    return a, b


def _fraction(word: Scalar) -> Scalar:
    """Strictly between 0 and 1."""
    whole = (word >> 32 - _FRACTION_BITS).bitcast("i32")
    return (whole.to("f32") + 0.5) * 2.0**-_FRACTION_BITS


def _dtype(node: Node, default: np.dtype[Any]) -> np.dtype[Any]:
    return dtype_of(number) if (number := node.attribute("dtype", 0)) else default


def _random(node: Node) -> Tensor:
    if node.op.endswith("Like"):
        shape, dtype = node.input().shape, _dtype(node, node.dtype(0))
    else:
        shape, dtype = node.attribute("shape"), _dtype(node, np.dtype(np.float32))
        node.require(min(shape, default=0) >= 0, "a size is negative")
    noise = _noise(node.build, node.op, node.attribute, shape)
    return Tensor(elementwise(node.build, lambda x: rounded(x, dtype), noise), dtype)


def _bernoulli(node: Node) -> Tensor:
    build, chances, dtype = node.build, node.input(), _dtype(node, node.dtype(0))
    noise, kind = _noise(build, node.op, node.attribute, chances.shape), held_as(dtype)
    return Tensor(
        elementwise(build, lambda x, p: (x.to(p.type) < p).to(kind), noise, chances), dtype
    )


def _multinomial(node: Node) -> Tensor:
    """Draws the first class whose cumulative weight exceeds a random share of the total."""
    build, scores, dtype = node.build, node.input(), _dtype(node, np.dtype(np.int32))
    (batch, classes), samples = scores.shape, node.attribute("sample_size", 1)
    node.require(sizes.all_of(sizes.less(0, classes), sizes.less(0, samples)), "it draws nothing")
    along = Along.axes(build, scores, [1])
    weights = along.combine(
        lambda x, top: functions.exp(x - top), scores, along.reduce("max", scores)
    )
    sums, noise = (
        _running_sums(build, weights),
        _noise(build, node.op, node.attribute, [batch, samples]),
    )

    def candidate(at: Sequence[Scalar], over: Sequence[Scalar]) -> Scalar:
        share = noise.at(*at).to(sums.type) * sums.at(at[0], classes - 1)
        is_drawn = (sums.at(at[0], over[0]) > share) & (weights.at(at[0], over[0]) > 0)
        return select(is_drawn, over[0], classes - 1).to(held_as(dtype))

    return Tensor(build.reduce("min", [batch, samples], [classes], candidate), dtype)


def _running_sums(build: Builder, x: Value) -> Value:
    """Along each row. It sums within blocks and across them, as a row may be a whole vocabulary."""
    (rows, length), block = x.shape, 256
    blocks = sizes.ceil_quotient(length, block)
    split = build.reshape(build.pad(x, [0, 0], [rows, blocks * block]), [rows, blocks, block])
    within = build.reduce(
        "sum",
        split.shape,
        [block],
        lambda at, over: select(over[0] <= at[2], split.at(*at[:2], over[0]), 0),
    )
    before = build.reduce(
        "sum",
        [rows, blocks],
        [blocks],
        lambda at, over: select(over[0] < at[1], within.at(at[0], over[0], block - 1), 0),
    )
    sums = build.compute(split.shape, lambda *at: within.at(*at) + before.at(*at[:2]))
    return sliced(build, build.reshape(sums, [rows, blocks * block]), 1, 0, length)


OPERATORS: dict[str, Operator] = {
    "Bernoulli": _bernoulli,
    "Multinomial": _multinomial,
    **dict.fromkeys(
        ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"), _random
    ),
}
