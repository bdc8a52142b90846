"""Large weights are mapped from a model's own file."""

import numpy as np
import onnx
import pytest

from tests.support.onnx_graphs import normal, parsed
from tiletune.compiler.onnx.model import load_proto, require_self_contained, weight_files
from tiletune.compiler.onnx.tensors import Weights
from tiletune.models.errors import BadInput

ARRAYS = {
    "small": normal(3),
    "large": normal(301, 70),
    "halves": normal(40_001).astype("f2"),
    "flags": normal(70_001) > 0,
    "nibbles": (np.arange(140_001) % 16).astype(onnx.helper.tensor_dtype_to_np_dtype(21)),
}


@pytest.fixture
def path(tmp_path):
    model = parsed("(float[3] x) => (float[3] y) { y = Add(x, small) }", **ARRAYS)
    model.metadata_props.add(key="after the graph", value="kept")
    onnx.save(model, path := tmp_path / "net.onnx")
    return path


def test_they_have_their_values_and_count_as_no_other_file(path):
    proto, weights = load_proto(path), Weights(path, untrusted=True)
    assert proto.ByteSize() < 1000
    assert proto.metadata_props[0].value == "kept"
    for tensor in proto.graph.initializer:
        np.testing.assert_array_equal(weights.array(tensor), ARRAYS[tensor.name], strict=True)
    assert weight_files(path) == []
    require_self_contained(proto)


def test_a_file_that_is_cut_short_is_refused(path):
    whole = path.read_bytes()
    for length in (0, 1, *np.random.default_rng(0).integers(30, len(whole) - 100, 20)):
        path.write_bytes(whole[:length])
        with pytest.raises(BadInput, match="not an ONNX model"):
            load_proto(path)


@pytest.mark.parametrize("rows", [300, 302])
def test_weights_of_another_size_than_their_shape_are_refused(path, rows):
    model = onnx.load(path)
    model.graph.initializer[1].dims[0] = rows
    onnx.save(model, path)
    with pytest.raises(BadInput, match="'large' cannot be read"):
        Weights(path).array(load_proto(path).graph.initializer[1])
