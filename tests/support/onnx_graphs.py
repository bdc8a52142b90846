"""Small ONNX models from text, and their results by ONNX Runtime and by the graph in NumPy."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime

from tiletune.compiler.graph.builder import definition
from tiletune.compiler.graph.evaluating import CheckFailed, Evaluator
from tiletune.compiler.onnx.model import read_onnx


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


def reference(model):
    """A function from a feed to ONNX Runtime's results, or to None where it refuses the feed."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)

    def run(feed):
        try:
            return session.run(None, feed)
        except Exception:
            return None

    return run


def in_numpy(model):
    """The same for our graph of the model. It needs no compiler, and so is quick."""
    read = read_onnx(model, {}, None)

    def run(feed):
        try:
            arrays = [np.asarray(feed[x.name]) for x in read.interface.inputs]
            return Evaluator(definition).run(read.graph, arrays)
        except CheckFailed:
            return None

    return run


def assert_same(got, wanted, tolerance=1e-4):
    assert (got is None) == (wanted is None), "one side refuses the feed, and the other does not"
    for ours, theirs in zip(got or (), wanted or (), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if theirs.dtype.kind in "biu":
            np.testing.assert_array_equal(ours, theirs)
            continue
        ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance * scale / 10)


def assert_like_onnx_runtime(model, *feeds, tolerance=1e-4, engine=in_numpy):
    """A feed that ONNX Runtime refuses must fail one of the graph's checks."""
    ours, theirs = engine(model), reference(model)
    expected = [theirs(feed) for feed in feeds]
    assert any(x is not None for x in expected), "ONNX Runtime refuses every feed"
    for feed, wanted in zip(feeds, expected, strict=True):
        assert_same(ours(feed), wanted, tolerance)
