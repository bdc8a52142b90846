import pytest

from benchmarks import kernels, mobilenet
from tests.support.samples import KINDS, MATMUL, SMALL_NET, model, signature_of, write
from tiletune.compiler import stand_in
from tiletune.compiler.iree.program import Program
from tiletune.compiler.iree.stand_in_text import kernel_text
from tiletune.models.errors import BadInput
from tiletune.models.signature import Signature


def test_inspect_gives_loops_maps_types_and_op_counts(tiletune):
    [dispatch] = tiletune("inspect", write(KINDS["matmul"]), "--json").json
    signature = dispatch["signature"]
    assert (dispatch["name"], dispatch["calls"]) == (MATMUL, 1)
    assert [loop["size"] for loop in signature["loops"]] == [64, 96, 48]
    assert [loop["kind"] for loop in signature["loops"]] == ["parallel", "parallel", "reduction"]
    assert [x["map"] for x in signature["operands"]] == [["d0", "d2"], ["d2", "d1"], ["d0", "d1"]]
    assert signature["op_counts"] == {"arith.addf": {"f32": 1}, "arith.mulf": {"f32": 1}}
    assert signature["is_reduction"] and not signature["is_transpose"]
    assert Signature(**signature).key == dispatch["key"]


def test_fused_ops_count_at_their_own_widths():
    counts = signature_of(KINDS["rescaled matmul"]).op_counts
    assert counts["arith.muli"] == {"i32": 1, "i64": 1}
    assert "i8" in counts["arith.trunci"]


def test_a_transpose_says_so():
    assert signature_of(KINDS["transpose"]).is_transpose
    assert not signature_of(KINDS["elementwise"]).is_transpose


def test_names_do_not_change_a_signature(tuner):
    renamed = KINDS["matmul"].replace("@main", "@other")
    assert (
        signature_of(renamed)
        == signature_of(KINDS["matmul"])
        == tuner.inspect([MATMUL])[0].signature
    )
    assert signature_of(kernels.matmul(64, 96, 49)) != signature_of(KINDS["matmul"])


def test_a_repeated_dispatch_is_listed_once_with_its_calls(tuner):
    square = "tensor<64x64xf32>"
    product = f"linalg.matmul ins(%{{0}}, %a : {square}, {square}) outs(%z : {square}) -> {square}"
    text = f"""func.func @main(%a: {square}, %b: {square}) -> {square} {{
      %z = arith.constant dense<0.0> : {square}
      %c = {product.format("b")}
      %d = {product.format("c")}
      return %d : {square} }}"""
    assert [dispatch.calls for dispatch in tuner.inspect(model(text))] == [2]


def rebuilt(tuner, signature, folder):
    stand_in.write(tuner.target.backend, signature, folder / "probe")
    return Program(folder / "probe").functions[0].signature


@pytest.mark.parametrize("kind", KINDS)
def test_a_stand_in_has_the_signature_that_was_asked_for(kind, tuner, tmp_path):
    signature = signature_of(KINDS[kind])
    assert rebuilt(tuner, signature, tmp_path) == signature


@pytest.mark.parametrize(
    ("text", "recipe"),
    [
        (SMALL_NET.read_text(), ["channels-last", "im2col", "data-tiling"]),
        (mobilenet.text(32, [(32, 1)]), []),
    ],
    ids=["packed", "quantized"],
)
def test_stand_ins_for_fused_and_packed_dispatches(text, recipe, tuner, tmp_path):
    signatures = [d.tunable for d in tuner.inspect(model(text), recipe) if d.tunable]
    # IREE folds a bare transpose into its pack, so that pair has no stand-in.
    signatures = [s for s in signatures if not (s.is_transpose and s.after)]
    assert len(signatures) >= 3
    assert [rebuilt(tuner, signature, tmp_path) for signature in signatures] == signatures


def test_only_listed_ops_reach_mlir_text():
    fields = signature_of(KINDS["elementwise"]).to_json()
    fields["body"][0]["op"] = "hal.executable"
    with pytest.raises(BadInput, match="cannot hold hal"):
        kernel_text(Signature(**fields))
