"""Each family of rewrites is one model with many outputs, held against ONNX Runtime."""

from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tiletune.compiler.iree.mlir import load as load_ir
from tiletune.compiler.iree.mlir import walk
from tiletune.runtime import load
from tiletune.tuner.api import Tuner, model_file

onnxruntime = pytest.importorskip("onnxruntime")
MS = "com.microsoft"


class Net:
    def __init__(self, opset=17):
        self.opset, self.random = opset, np.random.default_rng(0)
        self.nodes, self.feed, self.weights, self.outputs = [], {}, [], []

    def normal(self, *shape, dtype=np.float32):
        return self.random.standard_normal(shape).astype(dtype)

    def integers(self, low, high, *shape, dtype=np.uint8):
        return self.random.integers(low, high, shape).astype(dtype)

    def input(self, array):
        self.feed[name := f"x{len(self.feed)}"] = array
        return name

    def add(self, kind, *operands, results=(1,), domain=MS, **attributes):
        """An array is a constant. `results` says which outputs are kept."""
        names = []
        for operand in operands:
            if not isinstance(operand, str):
                name = f"w{len(self.weights)}"
                self.weights.append(numpy_helper.from_array(np.asarray(operand), name))
            names.append(operand if isinstance(operand, str) else name)
        layer = f"{kind} {len(self.nodes)}"
        outputs = [f"{layer}:{i}" if kept else "" for i, kept in enumerate(results)]
        self.nodes.append(helper.make_node(kind, names, outputs, layer, None, domain, **attributes))
        self.outputs += filter(None, outputs)
        return outputs[0]

    def save(self, shapes=None):
        inputs = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(x.dtype), (shapes or {}).get(name, x.shape)
            )
            for name, x in self.feed.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in self.outputs]
        graph = helper.make_graph(self.nodes, "net", inputs, outputs, self.weights)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid(MS, 1)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), "net.onnx")
        return "net.onnx"

    def check(self, tolerance=1e-4, shapes=None):
        """Integers may be off by one, where a float lay between two of them."""
        file = self.save(shapes)
        expected = onnxruntime.InferenceSession(file).run(None, self.feed)
        Tuner(threads=1).compile(model_file(file), Path("net.vmfb"))
        results = load("net.vmfb")(**self.feed)
        results = results if len(self.outputs) > 1 else [results]
        wrong = [
            name
            for name, got, wanted in zip(self.outputs, results, expected, strict=True)
            if (got.dtype, got.shape) != (wanted.dtype, wanted.shape)
            or not np.allclose(
                got.astype(float), wanted, tolerance, 1 if got.itemsize == 1 else tolerance
            )
        ]
        assert not wrong


def test_activations_and_norms():
    n = Net(opset=14)
    x, skip, row = n.input(n.normal(2, 3, 16)), n.input(n.normal(2, 3, 16)), lambda: n.normal(16)
    image = n.input(n.normal(1, 4, 6, 6))
    n.add("Gelu", x)
    n.add("BiasGelu", x, row())
    n.add("FastGelu", x, row())
    n.add("QuickGelu", x)
    n.add("FusedMatMul", x, skip, transB=1, alpha=0.5)
    n.add("FusedGemm", n.input(n.normal(3, 16)), n.normal(16, 16), row(), activation="Relu")
    n.add("FusedConv", image, n.normal(4, 4, 3, 3), activation="Clip", activation_params=[0.0, 6.0])
    n.add("LayerNormalization", x, row(), row(), domain="", epsilon=1e-3)
    n.add("SimplifiedLayerNormalization", x, n.normal(3, 16), domain="", axis=1)
    n.add("SkipLayerNormalization", x, skip, row(), row(), row(), results=(1, 0, 0, 1))
    n.add("SkipSimplifiedLayerNormalization", x, skip, row(), results=(1, 0, 0, 1), epsilon=1e-5)
    ids, mask = (n.input(np.int32(x)) for x in ([[4, 0, 2], [1, 1, 3]], [[1, 1, 0], [1, 1, 1]]))
    tables = (n.normal(rows, 16) for rows in (5, 8, 2))
    n.add("EmbedLayerNormalization", ids, mask, *tables, row(), row(), mask, results=(1, 1, 1))
    n.check()


@pytest.mark.parametrize("batch", [2, "batch"])
def test_attention(batch):
    n = Net()
    x, memory = n.input(n.normal(2, 3, 16)), n.input(n.normal(2, 5, 16))
    lengths, mask = n.input(np.int32([2, 3])), n.input(np.int32([[1, 1, 0, 1, 0], [1] * 5]))
    packed = n.normal(16, 48) / 4, n.normal(48)
    n.add("Attention", x, *packed, lengths, num_heads=2)
    if batch == 2:
        past, bias = n.input(n.normal(2, 2, 2, 2, 8)), n.input(n.normal(1, 2, 3, 5))
        n.add("Attention", x, *packed, mask, past, num_heads=2, unidirectional=1, results=(1, 1))
        n.add("Attention", x, *packed, num_heads=4, qkv_hidden_sizes=[12, 12, 24], scale=0.1)
        n.add("MultiHeadAttention", x, memory, memory, n.normal(48), mask, bias, num_heads=2)
        codes = n.input(n.integers(0, 256, 2, 3, 16)), n.integers(-60, 60, 16, 48, dtype=np.int8)
        scales = np.float32(0.01), np.abs(n.normal(48)) / 100
        n.add("QAttention", *codes, n.normal(48), *scales, lengths, np.uint8(120), num_heads=2)
    n.check(shapes={x: [batch, 3, 16], lengths: [batch]})


def test_rotary_embedding_and_grouped_queries():
    n = Net()
    x, places = n.input(n.normal(1, 3, 64)), n.input(np.int64([[4, 1, 2]]))
    tables = n.normal(8, 8), n.normal(8, 8)
    n.add("RotaryEmbedding", x, places, *tables)
    n.add("RotaryEmbedding", x, n.input(np.int64([2])), *tables, interleaved=1)
    n.add("RotaryEmbedding", x, places, *tables, num_heads=2, rotary_embedding_dim=16)
    new = [n.input(n.normal(1, 3, 32)) for _ in "kv"]
    past = [n.input(n.normal(1, 2, 4, 16)) for _ in "kv"]
    cache = *past, n.input(np.int32([6])), n.input(np.array(7, np.int32))
    heads = {"num_heads": 4, "kv_num_heads": 2, "results": (1, 1, 1)}
    n.add("GroupQueryAttention", x, *new, *cache, *tables, do_rotary=1, **heads)
    packed = n.input(n.normal(1, 3, 128))
    n.add("GroupQueryAttention", packed, "", "", *cache, local_window_size=2, softcap=2.0, **heads)
    n.check()


@pytest.mark.parametrize("kind", [np.uint8, np.int8])
def test_the_qlinear_family(kind):
    n, low = Net(), np.iinfo(kind).min

    def tensor(*shape):
        codes = n.integers(low, low + 256, *shape, dtype=kind)
        return n.input(codes), np.float32(0.02), kind(low + 120)

    def weights(*shape, scales=()):
        # Seven bits, with which ONNX Runtime is exact on AVX2 too.
        codes = n.integers(-64, 64, *shape, dtype=np.int8)
        return codes, np.float32(n.random.uniform(0.002, 0.004, scales)), np.zeros(scales, np.int8)

    image, other, rows = tensor(1, 4, 6, 6), tensor(1, 4, 6, 6), tensor(3, 16)
    result, bias = (np.float32(0.03), kind(low + 131)), n.integers(-9000, 9000, 8, dtype=np.int32)
    for scales in ((), (8,)):
        filters, columns = weights(8, 4, 3, 3, scales=scales), weights(16, 8, scales=scales)
        n.add("QLinearConv", *image, *filters, *result, bias, domain="", pads=[1] * 4)
        n.add("QLinearMatMul", *rows, *columns, *result, domain="")
        n.add("QGemm", *rows, *weights(8, 16, scales=scales), bias, *result, transB=1)
    n.add("QLinearAdd", *image, *other, *result)
    n.add("QLinearMul", *image, *other, *result)
    n.add("QLinearConcat", *result, *image, *other, axis=1)
    n.add("QLinearWhere", n.input(n.normal(1, 4, 6, 6) > 0), *image, *other, *result)
    n.add("QLinearSigmoid", *image, *result)
    n.add("QLinearLeakyRelu", *image, *result, alpha=0.2)
    n.add("QLinearGlobalAveragePool", *image, *result, channels_last=1)
    n.add("QLinearAveragePool", *image, *result, kernel_shape=[2, 2], strides=[2, 2])
    n.add("QLinearSoftmax", *image, np.float32(1 / 256), kind(low), axis=2, opset=11)
    n.add("MaxPool", image[0], domain="", kernel_shape=[3, 3], pads=[1] * 4)
    n.add("ArgMax", image[0], domain="", axis=1)
    n.add("Cast", n.input(np.float32(range(0, 256, 4))), domain="", to=onnx.TensorProto.UINT8)
    n.add("DynamicQuantizeMatMul", n.input(n.normal(3, 16)), *weights(16, 8), n.normal(8))
    n.check()


def test_low_bit_weights():
    n = Net(opset=21)
    x = n.input(n.normal(2, 3, 80))
    for bits, block, zeros in [
        (4, 32, None),
        (4, 16, "packed"),
        (4, 32, "float"),
        (8, 32, "packed"),
    ]:
        blocks = -(-80 // block)
        packed, scales = n.integers(0, 256, 8, blocks, block * bits // 8), n.normal(8, blocks) / 50
        points = {
            None: "",
            "packed": n.integers(0, 256, 8, -(-blocks * bits // 8)),
            "float": n.normal(8, blocks) + 8,
        }[zeros]
        sizes = {"K": 80, "N": 8, "bits": bits, "block_size": block}
        n.add("MatMulNBits", x, packed, scales, points, "", n.normal(8), **sizes)
    ids, scales = n.input(np.int64([[4, 0, 2]])), n.normal(5, 2)
    n.add("GatherBlockQuantized", n.integers(0, 256, 5, 16), ids, scales, block_size=16)
    for kind, low in ((ml_dtypes.int4, -8), (ml_dtypes.uint4, 0)):
        codes, zeros = (n.integers(low, low + 16, 5, size, dtype=kind) for size in (32, 2))
        n.add("GatherBlockQuantized", codes, ids, scales, zeros, block_size=16)
        n.add("DequantizeLinear", codes.T, scales.T, zeros.T, domain="", axis=0, block_size=16)
    n.check()


def test_half_precision_is_summed_in_f32():
    n = Net()
    x, weights = n.input(np.full((1, 4096), 1, np.float16)), np.full((4096, 8), 1, np.float16)
    # In f16 this sum would stop growing at 2048.
    n.add("Mul", n.add("MatMul", x, weights, domain=""), np.float16(0.5), domain="")
    n.add("Gather", n.normal(20, 8, dtype=np.float16), n.input(np.int64([3, 1])), domain="")
    n.check(tolerance=0)
    assert str(load("net.vmfb").inputs[0]) == "x0: float16[1, 4096]"


def test_signals():
    n = Net()
    signal = n.input(n.normal(2, 50))
    n.add("STFT", signal, np.int64(5), n.normal(20), np.int64(20), domain="")
    n.add("STFT", signal, np.int64(8), "", np.int64(16), domain="", onesided=0)
    x = n.input(n.normal(1, 4, 12))
    for factor in (3, 0.25):
        n.add("Resize", x, "", np.float32([1, 1, factor]), domain="", mode="linear")
    window = {"group": 4, "strides": [2], "pads": [1, 1], "output_padding": [1]}
    n.add("ConvTranspose", x, n.normal(4, 1, 3), n.normal(4), domain="", **window)
    n.check()


def test_every_unsupported_operator_is_listed_at_once(tiletune):
    n = Net()
    x = n.input(n.normal(2, 3, 16))
    n.add("Inverse", n.add("Inverse", x))
    n.add("Attention", x, n.normal(16, 48), num_heads=2, do_rotary=1)
    message = tiletune("compile", n.save(), "-o", "net.vmfb", code=2).err
    assert f"{MS}.Inverse: layer Inverse 0 and 1 more" in message
    assert f"{MS}.Attention with do_rotary: layer Attention 2" in message

    n = Net()
    x = n.add("Relu", n.input(n.normal(2, 16)), domain="")
    n.add("Normalizer", x, domain="ai.onnx.ml", norm="L2")
    n.add("Binarizer", x, domain="ai.onnx.ml")
    message = tiletune("compile", n.save(), "-o", "net.vmfb", code=2).err
    assert "layer Normalizer 1" in message and "layer Binarizer 2" in message
    assert not any(word in message for word in ("Relu", "torch.", ".mlir"))


def test_any_open_size_can_be_fixed(tiletune):
    n = Net()
    for _ in range(3):
        n.add("Relu", n.input(n.normal(2, 2)), domain="")
    file = n.save({"x0": [None, -1], "x1": ["past", "?"], "x2": ["past + 1", "a b"]})
    assert "x0.0, x0.1, past" in tiletune("inspect", file, "--dim", "n=1", code=2).err
    dims = [f"--dim={x}" for x in ("x0.0=2", "arg0.1=3", "PAST=4", "x1.1=5", "a b=6")]
    tiletune("compile", file, *dims, "-o", "net.vmfb")
    assert [x.shape for x in load("net.vmfb").inputs] == [(2, 3), (4, 5), (5, 6)]


def test_an_old_file_is_folded_by_its_own_opset_and_keeps_its_layers_names(tuner):
    n = Net(opset=17)
    # From opset 18 on, the axes of ReduceMax are an input.
    largest = n.add("ReduceMax", np.float32([[1, 2], [3, 4]]), domain="", axes=[1])
    n.add("Add", n.input(n.normal(2, 2)), largest, domain="")
    n.outputs.remove(largest)
    model = onnx.load(n.save())
    model.ir_version = 3
    model.graph.input.append(helper.make_tensor_value_info("w0", onnx.TensorProto.FLOAT, [2, 2]))
    onnx.save(model, "net.onnx")
    tuner.compile(model_file("net.onnx"), Path("net.vmfb"))
    assert load("net.vmfb")(np.zeros((2, 2), np.float32)).tolist() == [[2, 2], [4, 4]]
    with tuner.builds(model_file("net.onnx")) as builds:
        module = load_ir(builds.modules.path(builds.model))
    assert [op.location.name_str for op in walk(module, "linalg.generic")] == ["Add 1"]


def test_external_weights_are_part_of_a_models_identity():
    n = Net()
    n.add("MatMul", n.input(n.normal(2, 32)), n.normal(32, 32), domain="")
    onnx.save(onnx.load(n.save()), "net.onnx", save_as_external_data=True, location="weights")
    before = model_file("net.onnx").identity()
    Path("weights").write_bytes(Path("weights").read_bytes()[::-1])
    assert model_file("net.onnx").identity() != before


def test_a_length_that_depends_on_the_data():
    n = Net()

    def op(kind, *operands, **attributes):
        return n.add(kind, *operands, domain="", **attributes)

    length = op("Cast", op("ReduceSum", n.input(np.float32([3, 4, 2])), keepdims=0), to=7)
    steps = op("Range", np.float32(0), op("Cast", length, to=1), np.float32(1))
    signal = op("Mul", op("Unsqueeze", op("Sin", steps), np.int64([0, 1])), n.normal(1, 4, 1))
    for dilation in (1, 2):
        signal = op("Conv", signal, n.normal(4, 4, 3), pads=[dilation] * 2, dilations=[dilation])
    n.outputs = [op("Pad", signal, np.int64([0, 0, 2, 0, 0, 3]), mode="reflect")]
    n.check()
