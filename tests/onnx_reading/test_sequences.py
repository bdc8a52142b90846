"""Sequences of a known length."""

import numpy as np
import pytest

from tests.support.onnx_graphs import assert_like_onnx_runtime, in_numpy, normal, parsed
from tiletune.models.errors import BadInput

FEEDS = [{"x": normal(n, 5)} for n in (1, 3)]
POSITIONS = {"one": np.int64(1), "last": np.int64(-1)}


@pytest.mark.parametrize(
    ("split", "parts"),
    [("<axis=1>(x, p)", 2), ("<axis=-1>(x, p)", [1, 0, 4]), ("<axis=1, keepdims=0>(x)", 0)],
)
def test_parts_are_taken_by_position(split, parts):
    body = f"s = SplitToSequence{split} a = SequenceAt(s, last) n = SequenceLength(s)"
    text = f"(float[rows,5] x) => (float[] a, int64 n) {{ {body} }}"
    assert_like_onnx_runtime(parsed(text, p=np.int64(parts), **POSITIONS), *FEEDS)


@pytest.mark.parametrize("how", ["axis=0", "axis=-1, new_axis=1"])
def test_a_list_is_edited_and_joined(how):
    body = f"""
        minus = Neg(x)  big = Exp(x)
        s = SequenceConstruct(x, minus)  t = SequenceInsert(s, big, one)
        u = SequenceInsert(t, x)  v = SequenceErase(u, one)  w = SequenceInsert(v, big, last)
        y = ConcatFromSequence<{how}>(w)
    """
    text = f"(float[rows,5] x) => (float[] y) {{ {body} }}"
    assert_like_onnx_runtime(parsed(text, **POSITIONS), *FEEDS)


@pytest.mark.parametrize(
    ("output", "body", "message"),
    [
        ("float[] y", "s = SplitToSequence(x) y = SequenceAt(s, one)", "number of parts only a"),
        ("float[] y", "s = SequenceConstruct(x) y = SequenceAt(s, one)", "no position among 1"),
        ("seq(float[]) y", "y = SequenceConstruct(x)", "the output 'y' is a sequence"),
    ],
)
def test_other_uses_are_refused(output, body, message):
    with pytest.raises(BadInput, match=message):
        in_numpy(parsed(f"(float[rows,5] x) => ({output}) {{ {body} }}", **POSITIONS))
