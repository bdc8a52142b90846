"""Small decoders in each exporter's form: plain calls and `with_cache()`, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest

from benchmarks import seeded_decoders as seeded
from tests.support.onnx_graphs import normal, parsed
from tiletune.compiler.build import lowered, prepared
from tiletune.compiler.graph.elements import DTYPES
from tiletune.compiler.graph.layers import KernelCall
from tiletune.compiler.onnx.model import read_onnx
from tiletune.compiler.onnx.tensors import Weights
from tiletune.compiler.typical_sizes import dynamic_sizes
from tiletune.runtime import CallError, load
from tiletune.runtime.context import Context
from tiletune.tuner.api import Tuner, model_file

ONE_LAYER = seeded.Dimensions(layers=1)
FORMS = {
    "optimum": lambda: seeded.as_optimum(ONE_LAYER),
    "genai": lambda: seeded.as_genai(seeded.Dimensions(hidden=80), four_bits=True),
    "standard": lambda: seeded.as_standard(ONE_LAYER),
    "merged": seeded.as_merged,
}


def built(model, folder):
    onnx.save(model, path := folder / "decoder.onnx")
    tuner = Tuner(threads=2, db=str(folder / "db"))
    tuner.compile(model_file(path), folder / "decoder.vmfb", auto_tiles="auto", check=False)
    return folder / "decoder.vmfb", onnxruntime.InferenceSession(path)


@pytest.fixture(scope="module")
def decoders(tmp_path_factory):
    made = {}

    def of(form):
        if form not in made:
            made[form] = built(FORMS[form](), tmp_path_factory.mktemp(form))
        return made[form]

    return of


class ByHand:
    """Feeds each call's presents to the next, as a program without `with_cache()` does."""

    def __init__(self, session, run, batch):
        self.run, self.outputs = run, [x.name for x in session.get_outputs()]
        shapes = {x.name: x.shape for x in session.get_inputs()}
        self.is_merged = "use_cache_branch" in shapes
        self.pasts = {
            name: np.zeros((batch, shape[1], 0, shape[3]), "f")
            for name, shape in shapes.items()
            if name.startswith("past")
        }

    def __call__(self, **feed):
        if self.is_merged:
            feed["use_cache_branch"] = np.array([self.pasts["past_k0"].size > 0])
        logits, *presents = self.run(feed | self.pasts)
        pairs = zip(self.outputs[1:], presents, strict=True)
        self.pasts |= {name.replace("present", "past"): x for name, x in pairs if x.size}
        return logits


def feeds(decoder, batch, steps, padding=0):
    """The last row's prompt is shorter by `padding`."""
    random, total = np.random.default_rng(batch), 0
    for tokens in steps:
        total += tokens
        mask = np.ones((batch, total), np.int64)
        mask[-1, steps[0] - padding : steps[0]] = 0
        every = {
            "input_ids": random.integers(0, 50, (batch, tokens)),
            "attention_mask": mask,
            "encoded": normal(batch, 150, 32),
        }
        yield {x.name: every[x.name] for x in decoder.inputs}


@pytest.mark.parametrize("form", FORMS)
def test_a_kept_cache_gives_the_bits_of_plain_calls(form, decoders, monkeypatch):
    """The first sequence outgrows its room, and is long enough for threads to share its keys."""
    path, session = decoders(form)
    alone, decoder = load(path, threads=1), load(path, threads=2).with_cache()
    plain_calls, call = [], Context.call
    monkeypatch.setattr(Context, "call", lambda *x: plain_calls.append(x[0]) or call(*x))
    for batch, steps, padding, refills in (
        (1, [5, 1, 3, 246, 1, 1, 1, 200, 1], 0, 2),
        (3, [21, 1, 1], 4, 1),
    ):
        decoder.reset()
        ours = ByHand(session, lambda feed: alone(**feed), batch)
        theirs = ByHand(session, lambda feed: session.run(None, feed), batch)
        plain_calls.clear()
        for feed in feeds(decoder, batch, steps, padding):
            logits = decoder(**feed)
            np.testing.assert_array_equal(logits, ours(**feed))
            np.testing.assert_allclose(logits, theirs(**feed), atol=1e-4)
        assert len(plain_calls) == len(steps) + refills
        np.testing.assert_equal(decoder.caches(), ours.pasts)


@pytest.mark.parametrize("form", ["optimum", "genai"])
def test_a_refused_call_adds_no_token_and_caches_can_be_handed_on(form, decoders):
    model = load(decoders(form)[0], threads=2)
    first, second = model.with_cache(), model.with_cache()
    prompt, token, following = feeds(first, 2, [7, 1, 1])
    first(**prompt)
    before = first.caches()
    for fault, message in (
        ({"input_ids": token["input_ids"] + 50}, "outside"),
        ({"attention_mask": np.ones((2, 30), np.int64)}, "refused"),
        ({name: np.tile(x, (2, 1)) for name, x in token.items()}, "batch is"),
        ({"mask": 1}, "no input"),
    ):
        with pytest.raises(CallError, match=message):
            first(**token | fault)
        np.testing.assert_equal(first.caches(), before)
    np.testing.assert_array_equal(first(**token), second(**token, **before))
    np.testing.assert_array_equal(first(**following), second(**following))


def kernels_of(model):
    read, processor = read_onnx(model, {}, Weights()), Tuner(threads=1).target.backend.processor
    graph = prepared(read.graph)
    sizes = dynamic_sizes(read.interface.inputs, {}, graph)
    graph = lowered(graph, sizes, processor, True, read.allows_rounding)
    return [x.kernel for x in graph.layers if isinstance(x, KernelCall)]


@pytest.mark.parametrize(("make", "most"), [(seeded.as_optimum, 13), (seeded.as_genai, 11)])
def test_a_layer_takes_few_dispatches_and_writes_each_cache_once(make, most):
    two, three = (kernels_of(make(seeded.Dimensions(layers=n, size=32))) for n in (2, 3))
    assert len(three) - len(two) <= most
    assert [x.family for x in three].count("append") == 6


def test_weights_stay_in_four_bits_where_blocks_span_heads_or_overhang_the_depth():
    kernels = kernels_of(seeded.as_genai(seeded.Dimensions(layers=1, size=16, hidden=80)))
    assert {x.weights for x in kernels if x.family == "matmul"} == {"u4"}


def test_any_mask_gives_its_result_and_a_hidden_token_spoils_nothing(tmp_path):
    text = """(float[3,n,20] q, float[1,m,20] k, float[1,m,9] v, float[n,m] bias) => (y) {
        turned = Transpose<perm=[0,2,1]>(k)
        products = MatMul(q, turned)
        scores = Add(products, bias)
        weights = Softmax(scores)
        y = MatMul(weights, v) }"""
    path, session = built(parsed(text), tmp_path)
    model, random = load(path, threads=2), np.random.default_rng(0)
    with pytest.raises(CallError, match="no cache"):
        model.with_cache()
    for n, m in ((1, 1), (1, 700), (5, 37), (130, 700)):
        q, k, v = normal(3, n, 20), normal(1, m, 20), normal(1, m, 9)
        distance = np.arange(m - n, m)[:, None] - np.arange(m)
        masks = [
            distance >= 0,
            (distance >= 0) & (distance < 40),
            (random.random((n, m)) < 0.02) | (distance == 0),
            (distance >= 0) & (np.arange(m) >= m - n // 2),  # Some rows see nothing.
        ]
        for visible in masks:
            for hidden in (-np.inf, np.finfo("f").min, -30):
                feed = {"q": q, "k": k, "v": v, "bias": np.where(visible, 0, hidden).astype("f")}
                np.testing.assert_allclose(model(**feed), session.run(None, feed)[0], atol=2e-5)
        for visible in masks[1:3]:
            bias, spoilt = np.where(visible, 0, -np.inf).astype("f"), ~visible[0]
            clean, blind = model(q, k, v, bias), ~visible[:, spoilt].any(axis=1)
            for poison in (np.nan, np.inf):
                found = model(q, *(np.where(spoilt[:, None], poison, x) for x in (k, v)), bias)
                np.testing.assert_allclose(found[:, blind], clean[:, blind], atol=2e-5)
                assert not np.isfinite(found[:, ~blind]).any()


@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_tied_weights_are_stored_once(tmp_path, dtype):
    kind = {"f4": "float", "f2": "float16"}[dtype]
    text = f"""(int64[n] ids) => ({kind}[n,96] rows, {kind}[n,5003] logits) {{
        rows = Gather(table, ids)
        turned = Transpose(table)
        logits = MatMul(rows, turned) }}"""
    table, ids = normal(5003, 96).astype(dtype), np.array([0, 17, 5002, -1, 4999])
    path, _ = built(parsed(text, table=table), tmp_path)
    rows, logits = load(path)(ids)
    np.testing.assert_array_equal(rows, table[ids])
    np.testing.assert_allclose(logits, table[ids].astype("f") @ table.T, rtol=2e-3, atol=1e-3)
    assert path.stat().st_size < 1.2 * table.nbytes


@pytest.mark.parametrize("block", [16, 64])
def test_tied_weights_of_4_bits_are_stored_once(tmp_path, block):
    text = f"""(int64[n] ids) => (float[n,256] rows, float[n,3001] logits) {{
        table = Reshape(codes, shape)
        rows = com.microsoft.GatherBlockQuantized<bits=4, block_size={block}>(table, ids, scales)
        logits = com.microsoft.MatMulNBits<
            K=256, N=3001, bits=4, block_size={block}, accuracy_level=4>(rows, codes, scales) }}"""
    codes = np.random.default_rng(0).integers(0, 256, (3001, 256 // block, block // 2), np.uint8)
    scales, ids = normal(3001, 256 // block), np.array([0, 17, 3000, -1, 1234])
    model = parsed(text, 21, codes=codes, scales=scales, shape=np.int64([3001, 128]))
    path, _ = built(model, tmp_path)
    weights = (np.stack([codes & 15, codes >> 4], -1) - np.float32(8)) * scales[..., None, None]
    np.testing.assert_array_equal(load(path)(ids)[0], weights.reshape(3001, 256)[ids])
    assert path.stat().st_size < 1.2 * codes.nbytes + 2 * scales.nbytes


def test_a_token_attends_rightly_in_groups_of_any_size(tmp_path):
    groups = (2, 3, 4, 5, 6)
    lines = [f"y{g} = Attention(q{g}, k, v, bias)" for g in groups]
    queries = ", ".join(f"float[1,{2 * g},1,20] q{g}" for g in groups)
    text = f"""({queries}, float[1,2,m,20] k, float[1,2,m,41] v, float[1,m] bias)
        => ({", ".join(f"y{g}" for g in groups)}) {{ {" ".join(lines)} }}"""
    path, session = built(parsed(text, 23), tmp_path)
    for m in (1, 7, 96, 403):
        feed = {f"q{g}": normal(1, 2 * g, 1, 20) for g in groups}
        feed |= {"k": normal(1, 2, m, 20), "v": normal(1, 2, m, 41), "bias": normal(1, m)}
        feed["bias"][:, : m // 2] = -np.inf
        for got, expected in zip(load(path)(**feed), session.run(None, feed), strict=True):
            np.testing.assert_allclose(got, expected, atol=2e-5)


@pytest.mark.parametrize("kind", ["bf16", "f16"])
def test_weights_that_fit_16_bits_are_stored_so_and_no_others(tmp_path, kind):
    model = seeded.as_optimum(seeded.Dimensions(layers=1, size=32, hidden=150, vocabulary=130))
    matrices = [x for x in model.graph.initializer if len(x.dims) == 2]
    for tensor in matrices:
        weights = onnx.numpy_helper.to_array(tensor).astype(DTYPES[kind]).astype("f")
        weights[-1, -1] += np.float32(2**-20) * (list(tensor.dims) == [150, 192])
        tensor.CopyFrom(onnx.numpy_helper.from_array(weights, tensor.name))
    stored = {(x.depth, x.columns): x.weights for x in kernels_of(model) if x.family == "matmul"}
    assert (stored[192, 150], stored[192, 130], stored[150, 192]) == (kind, kind, "f32")
    path, session = built(model, tmp_path)
    decoder, theirs = load(path).with_cache(), ByHand(session, lambda x: session.run(None, x), 1)
    for feed in feeds(decoder, 1, [9, 1, 1]):
        np.testing.assert_allclose(decoder(**feed), theirs(**feed), atol=2e-5)
