"""Whether a module computes a random graph as ONNX Runtime does."""

import faulthandler
import os
import warnings

import numpy as np
from onnx.reference import ReferenceEvaluator

from benchmarks.batch_build import CallRefused
from benchmarks.onnx_reference import reference

_TOLERANCE, _LOWEST_FLOAT = 1e-4, np.finfo(np.float32).min
_NUDGES, _NUDGE = 32, 2e-6


def assert_right(graph, run):
    theirs = reference(graph.model)
    for feed in graph.feeds:
        if (results := run(feed)) is None:
            raise RuntimeError(f"the call is refused at {_sizes(feed)}")
        if not _agree(results, expected := theirs(feed)):
            slack = _rounding_slack(theirs, feed, expected)
            assert _agree(results, expected, slack), _difference(feed, results, expected)
    for feed in graph.spoiled_feeds:
        _assert_defensible(graph.model, feed, run(feed), theirs)
    for feed in graph.empty_feeds:
        results = run(feed)
        if _takes(theirs, feed):
            _assert_defensible(graph.model, feed, results, theirs)


def _takes(theirs, feed):
    """ONNX Runtime refuses many empty tensors that are valid, and crashes on some.

    An empty reduction gives infinities, and so NaNs, of which ONNX does not define the maximum.
    """
    if not (child := os.fork()):
        faulthandler.disable()
        results = theirs(feed)
        os._exit(results is None or any((x == _LOWEST_FLOAT).any() for x in results))
    return os.waitpid(child, 0)[1] == 0


def _assert_defensible(model, feed, results, theirs):
    """Where ONNX Runtime and ONNX's reference evaluator disagree, either answer stands."""
    if _agree(results, expected := theirs(feed)):
        return
    if results and expected and _agree(results, expected, _rounding_slack(theirs, feed, expected)):
        return
    try:
        with warnings.catch_warnings(action="ignore"):
            specified = [np.asarray(x) for x in ReferenceEvaluator(model).run(None, feed)]
    except Exception:
        specified = None
    if _agree(results, specified):
        return
    if results is None:
        raise CallRefused(f"the call is refused at {_sizes(feed)}")
    raise AssertionError(_difference(feed, results, expected))


def _rounding_slack(theirs, feed, expected):
    """How far each element moves when the inputs change in their last digits, as at a jump."""
    generator, slack = np.random.default_rng(0), [np.zeros_like(x) for x in expected]

    def nudged(x):
        is_float = x.dtype.kind == "f"
        return np.asarray(x + _NUDGE * generator.standard_normal(x.shape), "f") if is_float else x

    for _ in range(_NUDGES):
        moved = theirs({name: nudged(x) for name, x in feed.items()}) or expected
        for most, x, y in zip(slack, expected, moved, strict=True):
            np.fmax(most, np.abs(x - y) if x.shape == y.shape else 0, out=most)
    return slack


def _agree(results, expected, slack=None):
    """None stands for a refusal."""
    if results is None or expected is None:
        return results is expected
    return all(map(_is_close, results, expected, slack or [0] * len(expected)))


def _is_close(got, expected, slack):
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return False
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    return np.isclose(got, expected, 0, _TOLERANCE * scale + slack, equal_nan=True).all()


def _difference(feed, results, expected):
    if expected is None:
        return f"at {_sizes(feed)} it gives results, where an error is due"
    gaps = (
        f"{np.abs(x - y).max(initial=0):.1e}" if x.shape == y.shape else f"{x.shape} for {y.shape}"
        for x, y in zip(results, expected, strict=True)
    )
    return f"at {_sizes(feed)} the outputs differ: {', '.join(gaps)}"


def _sizes(feed):
    return ", ".join(f"{name}{list(x.shape)}" for name, x in feed.items())
