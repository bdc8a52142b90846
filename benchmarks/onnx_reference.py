"""What ONNX Runtime gives for a small model, and whether other results are the same."""

import numpy as np
import onnxruntime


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
