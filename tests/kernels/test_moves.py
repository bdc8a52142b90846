"""Transposes, concatenations and paddings, against NumPy and between forbidden pages."""

import os
import random
from itertools import cycle
from math import prod

import numpy as np
import pytest
from pydantic import ValidationError

from tiletune.compiler.kernels.ranking import ranked
from tiletune.models.elements import width
from tiletune.models.kernels.concatenation import Concatenation
from tiletune.models.kernels.padding import PaddedSide, Padding
from tiletune.models.kernels.program import RunTimeSize
from tiletune.models.kernels.transposition import Transposition
from tiletune.tuner.api import Tuner

from .guarded import run_guarded

MOST_ELEMENTS = 90_000
RANDOM = random.Random(os.environ.get("KERNEL_SEED", "0"))
A, B, C, D, E = (RunTimeSize(argument=i, typical=x) for i, x in enumerate((5, 9, 3, 7, 1)))


def drawn(count):
    """Lists of so many sizes, around each width of vector. The last have one long axis."""
    lengths = (0, 1, 1, 2, 3, 4, 7, 8, 15, 16, 17, 33, 70)
    small = [RANDOM.choices(lengths, k=count) for _ in range(12)]
    long = [
        [20_001 if i == axis else RANDOM.choice((1, 2, 5)) for i in range(count)]
        for axis in range(count)
    ]
    return small + long + [[259, 131, 2][:count], [512, 67, 1][:count]]


def transposes():
    for element, shape, order in [
        ("f32", (A, B), (1, 0)),
        ("i8", (2, A, B), (0, 2, 1)),
        ("bf16", (67, 3, 131), (2, 1, 0)),
        ("f32", (128, 70), (1, 0)),
        ("f64", (A, 13), (1, 0)),
        ("i32", (5, 2, 6, 3), (3, 0, 2, 1)),
        ("f32", (3, 2, 2, A, B), (0, 3, 1, 4, 2)),
        ("i8", (3, A), (1, 0)),
        ("i1", (2, A, 3), (0, 2, 1)),
        ("f16", (A, B, 2, 2), (0, 2, 3, 1)),
        ("i64", (2, 5, 3), (0, 2, 1)),
        ("f32", (2, A, 6, 20), (0, 2, 1, 3)),
        ("i16", (A, B, C), (1, 0, 2)),
        ("i8", (A, 19, 4), (1, 0, 2)),
        ("f32", (1, A, 3), (1, 0, 2)),
        ("i32", (1, 1), (1, 0)),
        ("i16", (2, 3, 2, A, 2, 3, 2, 3), (6, 1, 4, 7, 0, 3, 5, 2)),
    ]:
        kernel = Transposition(type=element, shape=shape, order=order)
        yield kernel, drawn(len(kernel.run_time_sizes))


def concatenations():
    for element, parts in [
        ("f32", (1, 1)),
        ("i8", (1, 1, 1)),
        ("f16", (3, 1, 2)),
        ("i64", (5,)),
        ("i1", (7, 32, 100, 1)),
        ("i16", tuple(range(1, 17))),
    ]:
        yield Concatenation(type=element, rows=A, parts=parts, total=sum(parts)), drawn(1)
    yield Concatenation(type="f32", rows=2, parts=(9001, 3, 5000), total=14_004), [[]]
    calls = [[rows, x, y, x + y + 3] for rows, x, y in drawn(3)]
    yield Concatenation(type="i8", rows=A, parts=(B, 3, C), total=D), calls
    calls = [[x, x + 1] for (x,) in drawn(1)]
    yield Concatenation(type="f64", rows=3, parts=(A, 1), total=B), calls


def paddings():
    def padding(element, *sides):
        fields = ("inputs", "outputs", "before", "spacing")
        sides = [PaddedSide(**dict(zip(fields, x, strict=False))) for x in sides]
        return Padding(type=element, sides=sides)

    image = [[x, y, x + 3, y + 1] for x, y in drawn(2)]
    yield padding("f32", (2, 2), (A, C, 1), (B, D), (3, 3)), image
    yield padding("i8", (A, C, 2), (2, 4, 1), (B, D, 1)), image
    yield padding("i1", (A, A), (3, 4)), drawn(1)
    yield padding("i64", (1, 1)), [[]]
    yield padding("f32", (3, 5, 1), (70, 75, 2), (99, 101, 1)), [[]]
    yield padding("f16", (A, C, B)), [[x, y, x + y + z] for x, y, z in drawn(3)]
    for element, spacing in [("f32", 2), ("i8", 3), ("f64", 5)]:
        calls = [[x, y, 2 * x + 1, max((y - 1) * spacing + 1, 0) + z, z] for x, y, z in drawn(3)]
        yield padding(element, (A, C, 1, 2), (B, D, E, spacing)), calls
    calls = [[x, y, 3 * x + 2] for x, y in drawn(2)]
    yield padding("bf16", (2, 4, 0, 2), (A, C, 2, 3), (B, B)), calls


def size_of(extent, sizes):
    return extent if isinstance(extent, int) else sizes[extent.argument]


def result_shape(kernel, sizes):
    return [size_of(x, sizes) for x in kernel.results[0].extents]


def expected(kernel, inputs, sizes):
    shape = result_shape(kernel, sizes)
    if kernel.family == "transposition":
        return inputs["source"].transpose(kernel.order)
    if kernel.family == "concatenation":
        joined = np.concatenate(list(inputs.values()), axis=1)
        return np.pad(joined, [(0, 0), (0, shape[1])])[:, : shape[1]]
    result = np.full(shape, inputs["fill"][0])
    view = result[tuple(slice(size_of(x.before, sizes), None, x.spacing) for x in kernel.sides)]
    common = tuple(map(slice, np.minimum(view.shape, inputs["source"].shape)))
    view[common] = inputs["source"][common]
    return result


def random_inputs(kernel, sizes):
    """Any bits, so signalling NaNs too."""
    arrays, random = {}, np.random.default_rng(0)
    for name, tensor in kernel.inputs.items():
        shape, size = [size_of(x, sizes) for x in tensor.extents], width(tensor.element)
        arrays[name] = np.frombuffer(random.bytes(prod(shape) * size), f"u{size}").reshape(shape)
    return arrays


@pytest.mark.parametrize("family", [transposes, concatenations, paddings])
def test_a_move_matches_numpy_and_stays_within_its_buffers(family):
    backend, chosen, calls = Tuner(threads=3).target.backend, [], []
    for (kernel, lists), workgroups in zip(family(), cycle((1, 3, 5))):
        scheme = RANDOM.choice(ranked(kernel, backend.processor))
        chosen.append((kernel, scheme.model_copy(update={"workgroups": workgroups})))
        typical = {x.argument: x.typical for x in kernel.run_time_sizes}
        quick = [x for x in lists if prod(result_shape(kernel, x)) < MOST_ELEMENTS]
        calls.append([(sizes, random_inputs(kernel, sizes)) for sizes in (typical, *quick)])
    count = max(map(len, calls))
    calls = [[own[number % len(own)] for own in calls] for number in range(count)]
    for call, results in zip(calls, run_guarded(chosen, backend, calls), strict=True):
        for (kernel, _), (sizes, inputs), (result,) in zip(chosen, call, results, strict=True):
            assert result.tobytes() == expected(kernel, inputs, sizes).tobytes(), (kernel, sizes)


@pytest.mark.parametrize(
    ("family", "fields", "reason"),
    [
        (Transposition, {"shape": (2, 3), "order": (0, 0)}, "each axis once"),
        (Transposition, {"shape": (2, 3), "order": (-1, 0)}, "each axis once"),
        (Transposition, {"shape": (2, 3), "order": (1, 0), "type": "i4"}, "of i4"),
        (Transposition, {"shape": (2**31, 2**31), "order": (1, 0)}, "too large"),
        (Transposition, {"shape": (A, {"argument": 0, "typical": 2}), "order": (1, 0)}, "typical"),
        (Concatenation, {"rows": 2, "parts": (2, 3), "total": 6}, "add up"),
        (Concatenation, {"rows": 2, "parts": (A, 3), "total": 2}, "add up"),
        (Padding, {"sides": [{"inputs": 3, "outputs": 5, "before": 1, "spacing": 2}]}, "must fit"),
    ],
)
def test_a_description_that_contradicts_itself_is_refused(family, fields, reason):
    with pytest.raises(ValidationError, match=reason):
        family.model_validate({"type": "f32"} | fields)
