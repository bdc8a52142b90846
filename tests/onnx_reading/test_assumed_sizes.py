"""The values of the sizes that the user gives none."""

import pytest

from tiletune.compiler.graph.layers import Graph
from tiletune.compiler.typical_sizes import dynamic_sizes
from tiletune.runtime.description import TensorSpec

DECODER = [
    TensorSpec("input_ids", "si64", ("batch", "new")),
    TensorSpec("attention_mask", "si64", ("batch", "total")),
    TensorSpec("past.0.key", "f32", ("batch", 2, "before", 8)),
]


@pytest.mark.parametrize("given", [{}, {"before": (5, 0, 9)}, {"before": (7,), "new": (1, 4)}])
def test_a_decoders_mask_covers_its_past_and_its_new_tokens(given):
    cases = [x.by_name for x in dynamic_sizes(DECODER, given, Graph((), (), ())).cases]
    assert len(cases) > 1
    assert all(x["total"] == x["before"] + x["new"] for x in cases)


def test_an_image_gets_three_channels_and_a_batch_of_one():
    image = TensorSpec("x", "f32", (None, None, None, None))
    typical = dynamic_sizes([image], {}, Graph((), (), ())).typical
    assert list(typical.values()) == [(1,), (3,), (128, 384), (128, 384)]
