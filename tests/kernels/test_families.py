"""Every family against ONNX Runtime, on odd shapes and under schemes drawn at random."""

import os
import random
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from tests.kernels import layers
from tests.kernels.guarded import run_guarded
from tests.support.onnx_graphs import reference
from tests.support.programs import require, require_emulator
from tiletune.compiler.iree.transients import LARGEST_POOLED_BYTES
from tiletune.compiler.kernels.ranking import ranked
from tiletune.models.kernels.scheme import Variant
from tiletune.models.tiles import Entry, Tiles
from tiletune.runtime import Options, load
from tiletune.runtime.bindings import iree
from tiletune.runtime.module_file import build_of, entry_point, open_module, read_file
from tiletune.tuner.api import Tuner, model_file
from tiletune.tuner.targets.cpu import devices

RECIPE = ("kernels",)
SEED = int(os.environ.get("KERNEL_SEED", 0))
# What each generator makes, how many of them, and the kernels that must compute them.
FAMILIES = {
    "matmul": (layers.matmul, 8, {"matmul"}),
    "one row": (layers.one_row, 4, {"matmul"}),
    "strassen": (layers.strassen, 2, {"convolution"}),
    "winograd-1d": (layers.signal, 3, {"convolution"}),
    "dots": (layers.one_output_channel, 2, {"convolution"}),
    "4-bit matmul": (layers.four_bit_matmul, 4, {"matmul"}),
    "planes": (layers.planes, 7, {"depthwise convolution", "pooling"}),
    "grouped planes": (layers.grouped_planes, 3, {"convolution"}),
    "byte matmul": (layers.byte_matmul, 8, {"matmul"}),
    "convolution": (layers.convolution, 6, {"convolution"}),
    "transposed convolution": (layers.transposed_convolution, 3, {"convolution"}),
    "channelwise": (layers.channelwise, 4, {"depthwise convolution", "pooling"}),
    "quantized convolution": (
        layers.quantized_convolution,
        4,
        {"convolution", "depthwise convolution"},
    ),
    "attention": (layers.attention, 4, {"attention"}),
    "one query": (layers.one_query, 3, {"attention"}),
    "rows": (layers.rows, 6, {"softmax", "norm"}),
    "dynamic quantization": (
        layers.dynamic_quantization,
        2,
        {"row reduction", "quantization", "matmul"},
    ),
    "between convolutions": (
        layers.between_convolutions,
        2,
        {"gather", "concatenation", "column reduction"},
    ),
}


def graph_of(*makers):
    graph = layers.Graph(SEED)
    return graph, graph.save([make(graph, i) for make, count in makers for i in range(count)])


def kernel_signatures(dispatches):
    return [x.signature for x in dispatches if x.signature and x.signature.kernel]


def random_schemes(tuner, dispatches):
    """For each kernel any candidate; of another variant than the direct one, if it has any."""
    draw, chosen = random.Random(SEED), {}
    for signature in kernel_signatures(dispatches):
        schemes = ranked(signature.kernel, tuner.target.backend.processor)
        variants = sorted({x.variant for x in schemes} - {"direct"}) or ["direct"]
        variant = variants[len(chosen) % len(variants)]
        chosen[signature] = draw.choice([x for x in schemes if x.variant == variant])
    return chosen


class MatMulNBits(OpRun):
    """For ONNX's evaluator. It rounds no input, and takes blocks of any size."""

    op_domain = "com.microsoft"

    def _run(self, x, packed, scales, zero_points=None, **_):
        def halves(pairs):
            return np.stack([pairs & 15, pairs >> 4], -1).reshape(*packed.shape[:2], -1)

        zeros = 8 if zero_points is None else halves(zero_points)
        weights = (halves(packed).astype("f") - zeros) * scales.reshape(len(packed), -1, 1)
        return (x @ weights.reshape(len(packed), -1).T,)


def exact_model(path):
    """ONNX Runtime, unless it would round inputs or saturate sums of bytes: then ONNX's own."""
    model = onnx.load(path)
    if any(
        node.op_type == "MatMulInteger" or "accuracy_level" in (x.name for x in node.attribute)
        for node in model.graph.node
    ):
        model.opset_import[0].version = 19  # The evaluator has no earlier DequantizeLinear.
        run = partial(ReferenceEvaluator(model, new_ops=[MatMulNBits]).run, None)
    else:
        run = reference(model)
    return lambda *inputs: run({x.name: y for x, y in zip(model.graph.input, inputs, strict=True)})


def build(tuner, file):
    """The exact model, the one with kernels, its dispatches, and the kernels' schemes."""
    with tuner.builds(file) as builds:
        dispatches = builds.dispatches(RECIPE)
        chosen = random_schemes(tuner, dispatches)
        schemes = {signature.key: scheme.to_json() for signature, scheme in chosen.items()}
        ours = load(builds.module(RECIPE, schemes), threads=2)
        return exact_model(file.path), ours, dispatches, chosen


def assert_alike(exact, ours, inputs):
    for got, expected in zip(ours(*inputs), exact(*inputs), strict=True):
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(got, expected, atol=3e-5 * np.abs(expected).max())
        else:
            np.testing.assert_array_equal(got, expected)


def assert_within_buffers(tuner, chosen):
    run_guarded([(x.kernel, scheme) for x, scheme in chosen.items()], tuner.target.backend)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_matches_onnx_runtime_and_stays_within_its_buffers(family):
    make, count, names = FAMILIES[family]
    graph, path = graph_of((make, count))
    tuner = Tuner(threads=3)
    exact, ours, dispatches, chosen = build(tuner, model_file(path))
    assert {signature.family for signature in chosen} >= names
    left = [x.signature for x in dispatches if x.signature and not x.signature.kernel]
    assert not [signature.summary for signature in left if signature.reductions]
    own = {x: scheme for x, scheme in chosen.items() if x.family in names}
    assert "planes" not in family or all(x.kernel.planar for x in own)
    assert family != "4-bit matmul" or {x.kernel.weights for x in own} == {"u4"}
    assert family not in get_args(Variant) or {x.variant for x in own.values()} == {family}
    assert_alike(exact, ours, graph.sample_inputs())
    assert_within_buffers(tuner, chosen)


def test_a_few_quantized_weights_are_right_in_a_depthwise_convolution(tuner):
    """So few are turned into floats when the model is read, while the image stays bytes."""
    graph = layers.Graph(SEED)
    x = graph.input(1, 6, 9, 9, dtype=np.uint8)
    x = graph.add("DequantizeLinear", x, np.float32(0.02), np.uint8(120))
    weights = graph.add("DequantizeLinear", graph.values((6, 1, 3, 3), np.int8), np.float32(0.01))
    path = graph.save([graph.add("Conv", x, weights, group=6)])
    exact, ours, _, _ = build(tuner, model_file(path))
    assert_alike(exact, lambda x: [ours(x)], graph.sample_inputs())


def test_threads_that_take_each_others_work_give_the_bits_of_one_thread():
    """A softmax breaks if a piece is computed twice, and Winograd if a block is not prepared."""
    graph, tuner = layers.Graph(SEED), Tuner(threads=2)
    image = graph.add("Conv", graph.input(1, 16, 50, 50), graph.values((40, 16, 3, 3)))
    file = model_file(graph.save([image, graph.add("Softmax", graph.input(901, 150))]))
    tiles = tuner.propose(file).tiles
    tuner.compile(file, Path("m.vmfb"), tiles)
    schemes = [x.scheme for x in tiles.dispatches.values() if "variant" in (x.scheme or {})]
    assert {x["variant"][:8] for x in schemes if x["workgroups"] == 2} == {"winograd", "direct"}
    alone, together = load("m.vmfb", threads=1), load("m.vmfb", threads=2)
    for _ in range(200):
        inputs = graph.sample_inputs()
        np.testing.assert_equal(together(*inputs), alone(*inputs))


@pytest.mark.parametrize("queries", [0, 48])
def test_attention_is_right_with_and_without_copies_of_its_keys(queries, tuner):
    graph = layers.Graph(SEED)
    path = graph.save([layers.attention(graph, x, queries=75, keys=53) for x in (2, 3)])
    sizes = {"cache": [20, queries, 0], "vector": [5, 16, 2]}
    scheme = {"variant": "direct", "tile-sizes": sizes, "workgroups": 3}
    with tuner.builds(model_file(path)) as builds:
        keys = [x.signature.key for x in builds.dispatches(RECIPE) if "attention" in x.name]
        ours = load(builds.module(RECIPE, dict.fromkeys(keys, scheme)), threads=2)
        assert len(keys) == 2
        assert_alike(exact_model(path), ours, graph.sample_inputs())


def exact_as_bytes(graph, length):
    """Inputs that rounding leaves alone: each run is whole numbers up to 127, times one scale."""
    for x in graph.sample_inputs(length=length):
        runs = graph.random.choice([-127, 127, 127, 0, 5, -64], (len(x), 3, 32))
        runs[..., ::16] = 127
        yield (
            (runs * 2.0 ** graph.random.integers(-3, 3, (len(x), 3, 1)))
            .astype("f")
            .reshape(x.shape)
        )


@pytest.mark.parametrize("device", [None, "x86-64-v2"])
def test_inputs_are_rounded_to_bytes_where_the_model_asks_for_it(device):
    require(
        not device or devices.runs_here(devices.named_hardware(device)),
        f"a processor with {device}",
    )
    graph, path = graph_of((layers.rounded_matmul, 5))
    tuner = Tuner(device=device, threads=3)
    exact, ours, _, chosen = build(tuner, model_file(path, typical={"length": [9]}))
    kernels = [x.kernel for x in chosen if x.family == "matmul"]
    assert sorted(x.rounded_run for x in kernels) == [16, 16, 32, 32, 32]
    assert sorted(x.centred_codes + x.short_scales for x in kernels) == [0, 1, 1, 2, 2]
    for length in (1, 2, 67):
        assert_alike(exact, ours, list(exact_as_bytes(graph, length)))
    inputs = graph.sample_inputs(length=5)
    for got, expected in zip(ours(*inputs), exact(*inputs), strict=True):
        assert 1e-4 < np.linalg.norm(got - expected) / np.linalg.norm(expected) < 0.015
    inputs[-1][1], inputs[-1][3, 40] = 0, np.nan
    result = ours(*inputs)[-1]
    assert np.isnan(result).all(axis=1).tolist() == [False] * 3 + [True, False]
    assert not result[1].any()
    assert_within_buffers(tuner, chosen)


def test_an_upload_may_hold_a_vendors_operator_and_ask_for_rounding(tuner):
    file = model_file(graph_of((layers.rounded_matmul, 1))[1])
    [dispatch] = tuner.inspect(file.model_copy(update={"untrusted": True}), RECIPE)
    assert dispatch.signature.kernel.rounded_run == 32


def test_one_layer_of_a_higher_accuracy_keeps_all_inputs_in_f32(tuner):
    path = graph_of((layers.rounded_matmul, 1), (layers.four_bit_matmul, 1))[1]
    kernels = [x.signature.kernel for x in tuner.inspect(model_file(path), RECIPE)]
    assert [(x.weights, x.rounded_run) for x in kernels] == [("u4", 0)] * 2


def test_layers_that_outgrow_the_cache_are_right_and_keep_nan_and_infinity(tuner):
    """They ask for memory ahead, which at their end lies outside their buffers."""
    graph, window = layers.Graph(SEED), {"strides": [2, 2], "pads": [1] * 4}
    image = graph.add("Conv", graph.input(1, 4, 150, 131), graph.values((37, 4, 1, 1)))
    pooled = graph.add("MaxPool", image, kernel_shape=[3, 3], **window)
    path = graph.save([pooled, graph.add("Softmax", graph.input(2003, 301))])
    _, ours, _, chosen = build(tuner, model_file(path))
    with tuner.builds(model_file(path)) as builds:  # ONNX Runtime's pools drop a NaN.
        untuned = load(builds.module((), {}))
    assert {signature.family for signature in chosen} >= {"pooling", "softmax"}
    inputs = graph.sample_inputs()
    inputs[0][0, 0, 7, 9], inputs[0][0, 0, 50, 60] = np.nan, np.inf
    assert np.isnan(ours(*inputs)[0]).sum() == 4 * 37
    for got, expected in zip(ours(*inputs), untuned(*inputs), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-5)
    assert_within_buffers(tuner, chosen)


def test_a_nan_spreads_over_its_row_of_a_softmax_alone():
    graph = layers.Graph(SEED)
    path = graph.save([graph.add("Softmax", graph.input(4, 37))])
    [x], ours = graph.sample_inputs(), build(Tuner(threads=1), model_file(path))[1]
    x[0, 0] = x[2, 36] = np.nan
    assert np.isnan(ours(x)).sum(axis=1).tolist() == [37, 0, 37, 0]


def test_an_input_that_only_kernels_read_may_lie_anywhere(tmp_path):
    graph = layers.Graph(SEED)
    softmax, factors = graph.add("Softmax", graph.input(80, 64)), graph.input(96, 64)
    path = graph.save([softmax, graph.add("ReduceProd", factors, axes=[1], keepdims=0)])
    Tuner(threads=1).compile(model_file(path), tmp_path / "m.vmfb", auto_tiles="auto")
    module = open_module(read_file(tmp_path / "m.vmfb"), iree.VmInstance())
    assert build_of(entry_point(module, None)).unaligned_inputs == (0,)
    model, memory = load(tmp_path / "m.vmfb"), graph.values(96 * 64 + 16)
    for start in range(16):
        x = memory[start : start + 96 * 64].reshape(96, 64)
        shares, products = model(x[:80], x)
        np.testing.assert_allclose(shares, np.exp(x[:80]) / np.exp(x[:80]).sum(1)[:, None], 1e-5)
        np.testing.assert_allclose(products, x.prod(1), 1e-4, 1e-30)


def test_one_module_is_right_at_every_size():
    graph, path = graph_of((layers.dynamic, 7))
    tuner = Tuner(threads=3)
    exact, ours, _, chosen = build(tuner, model_file(path, typical={"batch": [2], "length": [37]}))
    assert {signature.family for signature in chosen} == {
        "attention",
        "softmax",
        "convolution",
        "matmul",
        "transpose",
    }
    for batch, length in ((1, 1), (3, 2), (2, 17), (1, 67), (5, 301)):
        assert_alike(exact, ours, graph.sample_inputs(batch=batch, length=length))
    assert_within_buffers(tuner, chosen)


def test_a_batch_of_images_is_paired_within_each_and_a_batch_of_signals_is_not(tuner):
    graph = layers.Graph(SEED)
    images, signals = graph.input("n", 64, "h", 7), graph.input("n", 64, 49)
    results = [
        graph.add("Conv", x, graph.values((48, 64, *ones)))
        for x, ones in ((images, (1, 1)), (signals, (1,)))
    ]
    exact, ours, _, chosen = build(tuner, model_file(graph.save(results)))
    assert sorted(x.variant for y, x in chosen.items() if y.family == "matmul") == [
        "direct",
        "strassen",
    ]
    assert_alike(exact, ours, inputs := graph.sample_inputs(n=3, h=5))
    inputs[0][1] = np.nan
    assert np.isfinite(ours(*inputs)[0][::2]).all()


def test_a_dynamic_batch_gets_no_variant_whose_weights_a_single_image_cannot_repay():
    def variants(batch, side, **options):
        graph, tuner = layers.Graph(SEED), Tuner(device="znver4", threads=1)
        image, weights = graph.input(batch, 320, side, side), graph.values((384, 320, 3, 3))
        path = graph.save([graph.add("Conv", image, weights, pads=[1] * 4)])
        with tuner.builds(model_file(path, **options)) as builds:
            signatures = kernel_signatures(builds.dispatches(RECIPE))
        [signature] = (x for x in signatures if x.family == "convolution")
        return {x.variant for x in ranked(signature.kernel, tuner.target.backend.processor)}

    assert "winograd-4" in variants(2, 6)
    assert "winograd-4" not in variants("batch", 6, typical={"batch": [2]})
    assert "winograd-4" in variants("batch", 40, typical={"batch": [2]})


def test_working_memory_past_the_threads_pool_comes_from_the_allocator():
    graph, tuner = layers.Graph(SEED), Tuner(threads=2)
    wide, narrow = graph.values((8, 2048)), graph.values((2048, 8))
    hidden = graph.add("Relu", graph.add("MatMul", graph.input("length", 8), wide))
    file = model_file(graph.save([graph.add("MatMul", hidden, narrow)]), typical={"length": [64]})
    tuner.compile(file, Path("m.vmfb"), auto_tiles="auto")
    for allocator in ("heap", "caching"):
        model = load("m.vmfb", options=Options(2, allocator))
        for length in (3, LARGEST_POOLED_BYTES // (4 * 2048) + 1):
            [x] = graph.sample_inputs(length=length)
            np.testing.assert_allclose(model(x), np.maximum(x @ wide, 0) @ narrow, atol=2e-3)
            peak = model._contexts[2].allocator.statistics["device_bytes_peak"]
            assert (peak > LARGEST_POOLED_BYTES) == (length > 3)
    flagged = Tuner(threads=2, iree_flags=["--verify=true"])
    assert flagged.compile(file, Path("flagged.vmfb"), auto_tiles="auto").proposed == 2


@pytest.mark.parametrize(
    ("device", "instructions"),
    [("x86-64-v2", "portable"), ("x86-64-v3", "pmadd"), ("x86-64-v4", "pmadd")],
)
def test_integers_stay_exact_without_vnni(device, instructions):
    if not devices.runs_here(devices.named_hardware(device)):
        require(device == "x86-64-v4", f"a processor with {device}")
        pytest.xfail("neither this processor nor QEMU has AVX-512")
    graph, path = graph_of((layers.byte_matmul, 4), (layers.quantized_convolution, 1))
    tuner = Tuner(device=device, threads=1)
    exact, ours, _, chosen = build(tuner, model_file(path))
    assert tuner.target.backend.processor.instructions == instructions
    assert_alike(exact, ours, graph.sample_inputs())
    assert_within_buffers(tuner, chosen)


def test_sums_of_bytes_stay_exact_in_winograd_and_strassen():
    require(devices.runs_here(devices.named_hardware("x86-64-v3")), "a processor with AVX2")
    graph, path = graph_of((layers.symmetric_bytes, 4))
    tuner = Tuner(device="x86-64-v3", threads=2)
    exact, ours, _, chosen = build(tuner, model_file(path))
    assert {x.variant for x in chosen.values()} >= {"winograd-2", "strassen"}
    assert [x.variant for y, x in chosen.items() if y.family == "convolution"] == ["winograd-2"] * 2
    assert_alike(exact, ours, graph.sample_inputs())
    assert_within_buffers(tuner, chosen)


def test_weights_that_are_stored_as_bytes_stay_exact_at_every_size():
    require(devices.runs_here(devices.named_hardware("x86-64-v3")), "a processor with AVX2")
    graph, path = graph_of((layers.few_bytes, 4))
    tuner = Tuner(device="x86-64-v3", threads=2)
    exact, ours, _, chosen = build(tuner, model_file(path, typical={"length": [40]}))
    assert sum(x.kernel.small_weights for x in chosen if x.family == "matmul") == 2
    assert "strassen" in {x.variant for x in chosen.values()}
    for length in (1, 8, 31, 32, 101):
        assert_alike(exact, ours, graph.sample_inputs(length=length))
    assert_within_buffers(tuner, chosen)


@pytest.mark.parametrize(("largest", "small"), [(64, True), (65, False)])
def test_no_sum_of_two_products_saturates(largest, small):
    require(devices.runs_here(devices.named_hardware("x86-64-v3")), "a processor with AVX2")
    graph, weights = layers.Graph(SEED), np.tile(np.int8([largest, -largest]), (30, 10))
    path = graph.save([graph.add("MatMulInteger", graph.input(5, 30, dtype=np.uint8), weights)])
    _, ours, _, [layer] = build(Tuner(device="x86-64-v3", threads=1), model_file(path))
    assert layer.kernel.small_weights == small
    np.testing.assert_array_equal(ours(np.full((5, 30), 255, np.uint8))[0], 255 * weights.sum(0))


@pytest.mark.parametrize(("channels", "variant"), [(1826, "winograd-2"), (1830, "direct")])
def test_winograd_takes_no_depth_whose_integer_sums_could_overflow(channels, variant):
    require(devices.runs_here(devices.named_hardware("x86-64-v3")), "a processor with AVX2")
    graph = layers.Graph(SEED)
    x = graph.input(1, channels, 6, 6, dtype=np.uint8)
    x = graph.add("DequantizeLinear", x, np.float32(1), np.uint8(0))
    weights = np.full((8, channels, 3, 3), -128, np.int8)
    weights[4:] = 127
    floats = graph.add("DequantizeLinear", weights, np.float32(1), np.int8(0))
    path = graph.save([graph.add("Conv", x, floats)])
    _, ours, _, chosen = build(Tuner(device="x86-64-v3", threads=1), model_file(path))
    assert [x.variant for layer, x in chosen.items() if layer.family == "convolution"] == [variant]
    result = ours(np.full((1, channels, 6, 6), 255, np.uint8))
    expected = (255 * weights.sum(axis=(1, 2, 3))).astype(np.float32)
    np.testing.assert_array_equal(result, np.broadcast_to(expected[:, None, None], (1, 8, 4, 4)))


def test_avx_vnni_compiles():
    """QEMU cannot run it, but it is the intrinsic that AVX-512 VNNI uses for narrow tiles."""
    tuner = Tuner(device="alderlake", threads=1)
    with tuner.builds(
        model_file(graph_of((layers.byte_matmul, 2), (layers.rounded_matmul, 1))[1])
    ) as builds:
        assert builds.module(RECIPE, {}).stat().st_size
    assert tuner.target.backend.processor.instructions == "vnni"


@pytest.mark.parametrize(
    "makers",
    [
        [(layers.byte_matmul, 4)],
        [(layers.rounded_matmul, 2)],
        [(layers.grouped_planes, 1), (layers.one_row, 1)],
        [
            (layers.convolution, 1),
            (layers.strassen, 1),
            (layers.attention, 3),
            (layers.rows, 2),
            (layers.channelwise, 1),
        ],
    ],
    ids=["integers", "rounded", "planes and one row", "floats"],
)
def test_neon_matches_the_untuned_build_under_qemu(makers):
    require_emulator("apple-m1")
    tuner, file = Tuner("apple-m1", emulate=True), model_file(graph_of(*makers)[1])
    chosen = random_schemes(tuner, tuner.inspect(file, RECIPE))
    entries = {
        x.key: Entry(signature=x.key, scheme=scheme.to_json()) for x, scheme in chosen.items()
    }
    outcome = tuner.check(file, Tiles(recipe=RECIPE, dispatches=entries))
    assert tuner.target.backend.processor.instructions == "sdot"
    assert (outcome.status, outcome.detail) == ("ok", None)
