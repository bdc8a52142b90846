"""Small ONNX models from text, and their results by ONNX Runtime, in NumPy and compiled."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

from benchmarks.batch_build import Function, Settings, build_all
from benchmarks.onnx_reference import assert_same, reference
from tiletune.compiler.graph.builder import definition
from tiletune.compiler.graph.evaluating import CheckFailed, Evaluator
from tiletune.compiler.onnx.model import read_onnx
from tiletune.compiler.onnx.tensors import Weights


def normal(*shape, scale=1.0, seed=0):
    values = np.random.default_rng([seed, *shape]).standard_normal(shape, dtype="f")
    return values * np.float32(scale)


def parsed(text, opset=18, **constants):
    """`text` is a graph in ONNX's own syntax: `(float[n] x) => (float[n] y) { y = Neg(x) }`."""
    imports = f'["": {opset}, "com.microsoft": 1]'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: {imports}> main {text}")
    arrays = (onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items())
    model.graph.initializer.extend(arrays)
    for position, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}_{position}"
    return model


def in_numpy(model):
    """As `reference`, for our graph of the model. It needs no compiler, and so is quick."""
    read = read_onnx(model, {}, Weights())

    def run(feed):
        try:
            arrays = [np.asarray(feed[x.name]) for x in read.interface.inputs]
            return Evaluator(definition).run(read.graph, arrays)
        except CheckFailed:
            return None

    return run


def compiled(model, **settings):
    """The same for a module from the real compiler, which takes a second or more."""
    with tempfile.TemporaryDirectory() as folder:
        [built] = build_all([model], Path(folder), Settings(**settings))
        assert isinstance(built, Function), built
        return built.load()


def assert_like_onnx_runtime(model, *feeds, tolerance=1e-4, engine=in_numpy):
    """A feed that ONNX Runtime refuses must fail one of the graph's checks."""
    ours, theirs = engine(model), reference(model)
    expected = [theirs(feed) for feed in feeds]
    assert any(x is not None for x in expected), "ONNX Runtime refuses every feed"
    for feed, wanted in zip(feeds, expected, strict=True):
        assert_same(ours(feed), wanted, tolerance)
