"""The kernels of routines, against the graph in NumPy and between forbidden pages."""

import os
import random
from itertools import cycle

import numpy as np
import pytest

from tests.kernels.guarded import run_guarded
from tiletune.compiler.graph.builder import definition
from tiletune.compiler.graph.elements import DTYPES
from tiletune.compiler.graph.evaluating import Evaluator
from tiletune.compiler.graph.layers import Graph
from tiletune.compiler.graph.routines.compaction import Compaction
from tiletune.compiler.graph.routines.cumulative import Cumulative
from tiletune.compiler.graph.routines.recurrence import Recurrence
from tiletune.compiler.graph.routines.scatter import Scatter
from tiletune.compiler.graph.routines.suppression import Suppression
from tiletune.compiler.graph.routines.top import Top
from tiletune.compiler.graph.sizes import symbol
from tiletune.compiler.graph.values import Value
from tiletune.compiler.iree.executables import packed
from tiletune.compiler.kernels.ranking import ranked
from tiletune.compiler.passes.kernels.routines import routine_kernel
from tiletune.models.kernels.cell import ACTIVATIONS, Cell, CellActivation, Direction
from tiletune.models.kernels.program import RunTimeSize
from tiletune.tuner.api import Tuner

SEED = int(os.environ.get("KERNEL_SEED", "0"))
RANDOM = np.random.default_rng(SEED)
SYMBOLS = A, B, C, D = [symbol(name) for name in "abcd"]
ODD_FLOATS = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-42, -1e-42]


def extent(size):
    return size if isinstance(size, int) else RunTimeSize(argument=SYMBOLS.index(size), typical=9)


def tied(kind, shape, odd=()):
    """Few distinct values, of which unsigned types have some near their highest."""
    array = np.asarray(RANDOM.integers(-40, 40, shape)).astype(DTYPES[kind])
    if kind.startswith("f") and array.size and len(odd):
        array.flat[RANDOM.integers(array.size, size=len(odd))] = odd
    return RANDOM.random(shape) < 0.5 if kind == "i1" else array


def assert_like_numpy(layers, calls, draw, tolerance=0):
    """A call has a number for each symbol. `draw` gets an operand's name, type and shape."""
    backend, choose = Tuner(threads=3).target.backend, random.Random(SEED).choice
    found = [routine_kernel(x, extent, lambda value: value.data) for x in layers]
    pairs = [
        (kernel, choose(ranked(kernel, backend.processor)).model_copy(update={"workgroups": count}))
        for (kernel, _, _), count in zip(found, cycle((1, 3, 5)))
    ]
    feeds, expected = [], []
    for sizes in calls:
        feeds.append([])
        for layer, (_, operands, constants), pair in zip(layers, found, pairs, strict=True):
            evaluator = Evaluator(definition)
            evaluator.symbols.update(zip("abcd", sizes, strict=False))
            arrays = {
                name: np.asarray(draw(name, x.type, [*map(evaluator.size, x.shape)], sizes))
                for name, x in operands.items()
            }
            graph = Graph(tuple(operands.values()), (layer,), layer.results)
            expected.append((pair, sizes, evaluator.run(graph, list(arrays.values()))))
            feeds[-1].append((sizes, arrays | packed(constants, *pair, backend.processor)))
    results = (x for call in run_guarded(pairs, backend, feeds) for x in call)
    for got, (pair, sizes, wanted) in zip(results, expected, strict=True):
        for ours, theirs in zip(got, wanted, strict=True):
            ours, message = ours.view(theirs.dtype), f"{pair} at {sizes}"
            if tolerance:
                np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=message)
            else:
                np.testing.assert_array_equal(ours, theirs, message)


def test_scatters_drop_updates_without_a_slot():
    def scatter(kind, rows, columns, reduction):
        operands = Value(kind, (rows, columns)), Value("i64", (C,)), Value(kind, (C, columns))
        return Scatter("", (Value(kind, (rows, columns)),), operands, reduction)

    def draw(name, kind, shape, sizes):
        if name == "slots":
            return RANDOM.choice([*range(-1, min(sizes[0], 50) + 2), sizes[0] - 1, 2**62], shape)
        return tied(kind, shape, ODD_FLOATS[:4])

    layers = [
        scatter("f32", A, 1, None),
        scatter("i1", A, B, None),
        scatter("i64", 7, 37, "sum"),
        scatter("f64", A, B, "max"),
        scatter("u8", A, 3, "min"),
        scatter("i16", A, B, "max"),
        scatter("f32", A, B, "product"),
    ]
    assert_like_numpy(layers, [(0, 3, 2), (4, 0, 3), (5, 71, 0), (9, 43, 30), (3001, 5, 9)], draw)


def test_running_totals():
    def cumulative(kind, shape, *fields):
        return Cumulative("", (Value(kind, shape),), (Value(kind, shape),), *fields)

    layers = [
        cumulative("f32", (A, B, 1), "sum", False, False),
        cumulative("i64", (A, B, C), "sum", True, True),
        cumulative("f64", (2, 9, 70), "product", True, False),
        cumulative("u32", (1, B, 3), "product", False, True),
    ]
    calls = [(0, 2, 2), (2, 0, 2), (2, 2, 0), (1, 1, 1), (3, 17, 75), (2, 3, 1027)]
    assert_like_numpy(layers, calls, lambda _, kind, shape, sizes: tied(kind, shape))


def test_positions_of_true_elements():
    layers = [Compaction("", (Value("i64", (B,)),), (Value("i1", (A,)),))] * 3
    calls = [(0, 0), (1, 1), (15, 4), (64, 64), (200, 0), (1001, 37), (333, 300)]
    assert_like_numpy(layers, calls, lambda _, __, shape, x: RANDOM.permutation(x[0]) < x[1])


def test_top_elements_are_stable_in_every_type():
    def top(kind, rows, length, count, largest):
        results = Value(kind, (rows, count)), Value("i64", (rows, count))
        return Top("", results, (Value(kind, (rows, length)),), largest)

    kinds = zip(["f32", "f32", "f64", "i64", "u64", "i32", "u16", "i8", "u8"], cycle((True, False)))
    layers = [top(kind, A, B, C, largest) for kind, largest in kinds]
    layers += [top("f32", 1, 500, 1, True), top("f32", 2, 1, 1, False), top("i32", A, 8, 2, False)]
    calls = [(0, 3, 1), (2, 0, 0), (2, 5, 0), (1, 1, 1), (4, 131, 131), (3, 1000, 40), (5, 70, 2)]
    assert_like_numpy(layers, calls, lambda _, kind, shape, sizes: tied(kind, shape, ODD_FLOATS))


def test_suppression_over_several_rounds():
    def suppression(batch, classes, boxes, most):
        shapes = (batch, boxes, 4), (batch, classes, boxes), (), ()
        operands = tuple(Value("f32", x) for x in shapes)
        return Suppression("", (Value("i64", (batch, classes, most)),), operands)

    floors = cycle(np.float32([np.nan, 5, -39, np.nan, 38]))

    def draw(name, kind, shape, sizes):
        if name == "boxes":
            low, sides = (RANDOM.integers(*x, (*shape[:2], 2)) for x in ((0, 25), (-1, 12)))
            boxes = np.concatenate([low, low + sides], 2).astype("f")
            return np.where(RANDOM.random(shape) < 0.002, np.float32(np.nan), boxes)
        if name == "scores":
            return tied(kind, shape, ODD_FLOATS)
        return next(floors) if name == "floor" else RANDOM.choice(np.float32([0, 0.25, 0.5]))

    layers = [suppression(A, B, C, D), suppression(1, 1, 128, 128), suppression(1, B, C, D)]
    calls = [(0, 1, 3, 2), (1, 2, 0, 0), (1, 1, 1, 1), (2, 3, 300, 9), (1, 1, 5000, 5000)]
    calls += [(1, 2, 900, 60), (1, 1, 64, 64)]
    assert_like_numpy(layers, calls, draw)


def recurrence(kind, backward, size, batch, given, activations=(), constant=True, **fields):
    names = cycle(activations or ACTIVATIONS[kind])
    directions = [
        Direction(
            backward=x,
            activations=[
                CellActivation(name=next(names), alpha=0.4, beta=0.3) for _ in ACTIVATIONS[kind]
            ],
        )
        for x in backward
    ]
    cell, ways = Cell(kind=kind, directions=directions, **fields), len(backward)
    state, shape = (ways, batch, size), (ways, cell.gates, size, size)
    weights = (RANDOM.standard_normal(shape) / size**0.5).astype("f") if constant else None
    operands = {
        "projected": Value("f32", (A, batch, ways, cell.gates, size)),
        "weights": Value("f32", shape, weights),
    }
    shapes = {"hidden": state, "memory": state, "peepholes": (ways, 3, size), "bias": (ways, size)}
    for name in given.split():
        operands[name] = Value("f32", shapes[name]) if name in shapes else Value("i32", (batch,))
    results = Value("f32", (A, *state)), *(Value("f32", state) for _ in cell.states)
    return Recurrence("", results, tuple(operands.values()), tuple(operands), cell)


def test_recurrent_cells():
    def draw(name, kind, shape, sizes):
        if name == "lengths":
            return RANDOM.integers(-1, sizes[0] + 3, shape, "i")
        return RANDOM.standard_normal(shape, "f") * np.float32(0.2 if name == "weights" else 1)

    both, rare = (False, True), "hardsigmoid softsign elu scaledtanh leakyrelu affine".split()
    layers = [
        recurrence("lstm", both, 40, B, "lengths hidden memory"),
        recurrence("lstm", [False], 19, 1, "peepholes", clip=0.8, couples_gates=True),
        recurrence("lstm", both, 5, 7, "lengths peepholes", rare, constant=False),
        recurrence("gru", both, 35, B, "hidden", constant=False),
        recurrence("gru", [True], 16, 4, "lengths bias", resets_product=True, clip=2),
        recurrence("gru", [False], 3, 13, "", ["sigmoid", "softplus"]),
        recurrence("rnn", both, 1, B, "lengths hidden", ["relu", "thresholdedrelu"]),
    ]
    assert_like_numpy(layers, [(0, 2), (2, 0), (1, 1), (5, 3), (4, 29)], draw, tolerance=1e-4)


@pytest.mark.parametrize(("kind", "length"), [("f16", 5), ("f32", 0), ("f32", 2**32)])
def test_a_routine_outside_the_families_has_no_kernel(kind, length):
    results = Value(kind, (1, 1)), Value("i64", (1, 1))
    layer = Top("", results, (Value(kind, (1, length)),), True)
    assert routine_kernel(layer, extent, lambda value: None) is None
