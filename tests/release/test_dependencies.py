"""One pass through every dependency. `.ci/floors` runs it with the lowest allowed versions."""

import gzip
from pathlib import Path

import numpy as np
import onnx
from fastapi.testclient import TestClient
from onnx import TensorProto, helper, numpy_helper

from tests.support.samples import MATMUL, normal
from tiletune.db.store import Store
from tiletune.runtime import load
from tiletune.service.app import create_app
from tiletune.service.state import Service


def test_an_onnx_model_with_narrow_constants_gives_the_right_large_result(tiletune):
    codes, bias = np.arange(64 * 128).reshape(64, 128) % 15 - 7, normal(128)
    pairs = (codes.ravel()[::2] & 15 | codes.ravel()[1::2] << 4).astype(np.uint8)
    halves = (bias.view(np.uint32) >> 16).astype(np.uint16)
    constants = [
        TensorProto(name="q", data_type=TensorProto.INT4, dims=[64, 128], raw_data=pairs.tobytes()),
        TensorProto(
            name="h", data_type=TensorProto.BFLOAT16, dims=[128], raw_data=halves.tobytes()
        ),
        numpy_helper.from_array(normal(2, 128), "scale"),
    ]
    nodes = [
        helper.make_node("DequantizeLinear", ["q", "scale"], ["w"], axis=0, block_size=32),
        helper.make_node("Cast", ["h"], ["b"], to=TensorProto.FLOAT),
        helper.make_node("Gemm", ["x", "w", "b"], ["y"]),
    ]
    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [64, width])
        for name, width in (("x", 64), ("y", 128))
    )
    graph = helper.make_graph(nodes, "narrow", [x], [y], constants)
    opsets = [helper.make_opsetid("", 21)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), "net.onnx")
    tiletune("compile", "net.onnx", "--auto-tiles", "--threads", 1, "-o", "net.vmfb")
    expected = normal(64, 64) @ (codes * normal(2, 128).repeat(32, axis=0))
    expected += (halves.astype(np.uint32) << 16).view(np.float32)
    np.testing.assert_allclose(load("net.vmfb")(normal(64, 64)), expected, atol=1e-3)
    assert "ONNX Runtime" in tiletune("compare", "net.onnx", "--threads", 1, "--time", "0.1s").out


def test_a_search_in_an_old_store_shows_in_the_service(tiletune):
    frozen = Path(__file__).with_name("formats") / "1" / "tiletune.db.gz"
    Path("old.db").write_bytes(gzip.decompress(frozen.read_bytes()))
    assert "Usage" in tiletune("tune", "--help").out
    tiletune("tune", MATMUL, "--threads", 1, "--trials", 3, "--db", "old.db")
    store = Store("old.db")
    http = TestClient(create_app(Service(store)), base_url="http://localhost")
    asked = {"dispatch": MATMUL, "threads": 1, "mode": "svrcyc"}
    assert http.post("/v1/tiles/query", json=asked).json()["evidence"] == "stand-in"
    assert http.post("/jobs", data={"signatures": MATMUL, "trials": "1"}).status_code == 200
    study = store.studies.winners()[0].id
    for path in ("/", "/history", f"/dispatches/{study}", "/docs", "/openapi.json", "/metrics"):
        assert http.get(path).status_code == 200, path
