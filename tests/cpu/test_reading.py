import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from iree import runtime

from tests.support.samples import KINDS, MATMUL, normal, onnx_model, output_of, write
from tiletune.compiler.iree.mlir import parse, save

A, B, C = "tensor<64x48xf32>", "tensor<48x96xf32>", "tensor<64x96xf32>"
TORCH = [f"!torch.vtensor<[{shape}],f32>" for shape in ("64,48", "48,96", "64,96")]
DIALECTS = {
    "stablehlo": f"""func.func @main(%a: {A}, %b: {B}) -> {C} {{
      %c = stablehlo.dot %a, %b : ({A}, {B}) -> {C}
      return %c : {C} }}""",
    "torch": f"""func.func @main(%a: {TORCH[0]}, %b: {TORCH[1]}) -> {TORCH[2]} {{
      %c = torch.aten.mm %a, %b : {TORCH[0]}, {TORCH[1]} -> {TORCH[2]}
      return %c : {TORCH[2]} }}""",
}
DYNAMIC = """func.func @main(%a: tensor<?x128xf32>) -> tensor<?x128xf32> {
  %b = math.exp %a : tensor<?x128xf32>
  return %b : tensor<?x128xf32> }"""


def sizes(listing):
    return [
        [loop["size"] for loop in d["signature"]["loops"]] for d in listing.json if d["signature"]
    ]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_other_dialects(dialect, tiletune):
    assert sizes(tiletune("inspect", write(DIALECTS[dialect]), "--json")) == [[64, 96, 48]]


def test_bytecode_and_text_as_windows_saves_it(tiletune):
    save(parse(KINDS["matmul"]), Path("model.mlirbc"))
    Path("MODEL.MLIR").write_text(KINDS["matmul"], encoding="utf-8-sig", newline="\r\n")
    listings = [tiletune("inspect", name, "--json").json for name in ("model.mlirbc", "MODEL.MLIR")]
    assert listings[1][0].pop("layers") == ["line 6"]  # Bytecode has no lines.
    assert listings[0] == listings[1] and listings[0][0]["name"] == MATMUL


def test_a_dynamic_dispatch_keeps_its_default_until_its_size_is_fixed(tiletune):
    [dispatch] = tiletune("inspect", write(DYNAMIC), "--json").json
    assert dispatch["signature"] is None and "only at run time" in dispatch["reason"]
    assert "--dim" in tiletune("propose", "model.mlir").err
    assert sizes(tiletune("inspect", "model.mlir", "--dim", "arg0.0=64", "--json")) == [[64 * 128]]
    assert "arg0.0" in tiletune("inspect", "model.mlir", "--dim", "batch=1", code=2).err


def test_onnx_with_external_weights_and_a_computed_shape(tiletune):
    nodes = [("Shape", "x", "shape"), ("Reshape", "x shape", "same"), ("MatMul", "same w", "y")]
    external = {"save_as_external_data": True, "location": "weights.bin"}
    file = onnx_model(
        nodes,
        ["batch", 48],
        ["batch", 96],
        {"w": normal(48, 96)},
        "Net.ONNX",
        format="protobuf",
        **external,
    )
    assert sizes(tiletune("inspect", file, "--dim", "Batch = 64", "--json")) == [[64, 96, 48]]
    tiletune("compile", file, "--dim", "batch=64", "-o", "net.vmfb")
    Path("weights.bin").unlink()
    expected = normal(64, 48) @ normal(48, 96)
    np.testing.assert_allclose(output_of("net.vmfb", normal(64, 48)), expected, atol=1e-4)
    assert "weights.bin" in tiletune("inspect", file, "--dim", "batch=64", code=2).err


def test_function_picks_the_entry_point(tiletune):
    write(KINDS["matmul"].replace("@main", "@dense") + KINDS["matvec"].replace("@main", "@head"))
    assert sizes(tiletune("inspect", "model.mlir", "--function", "head", "--json")) == [[96, 128]]
    assert "dense, head" in tiletune("inspect", "model.mlir", "--function", "tail", code=2).err
    assert "--function" in tiletune("tune", "model.mlir", "--trials", 1, code=2).err


def test_parameter_archives_end_up_inside_the_module(tiletune):
    write(f"""util.global private @w = #flow.parameter.named<"net"::"w"> : {B}
      func.func @main(%a: {A}) -> {C} {{
        %w = util.global.load @w : {B}
        %z = arith.constant dense<0.0> : {C}
        %c = linalg.matmul ins(%a, %w : {A}, {B}) outs(%z : {C}) -> {C}
        return %c : {C} }}""")
    archive = runtime.ParameterIndex()
    archive.add_buffer("w", normal(48, 96))
    archive.create_archive_file("my weights.irpa")
    assert "--parameters" in tiletune("inspect", "model.mlir", code=2).err
    tiletune("compile", "model.mlir", "--parameters", "net=my weights.irpa", "-o", "net.vmfb")
    expected = normal(64, 48) @ normal(48, 96)
    np.testing.assert_allclose(output_of("net.vmfb", normal(64, 48)), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("empty.mlir", b"", "empty"),
        ("cut.mlir", KINDS["matmul"][:150].encode(), "cut.mlir"),
        ("wide.mlir", KINDS["matmul"].encode("utf-16"), "UTF-8"),
        ("comment.mlir", b"// nothing\n", "no public function"),
        ("cut.mlirbc", b"ML\xefR\x0d", "cut.mlirbc"),
        ("noise.onnx", bytes(range(256)), "not an ONNX model"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(name, content, cause, tiletune):
    Path(name).write_bytes(content)
    assert cause in tiletune("inspect", name, code=2).err


def test_an_oversized_model_is_refused_unread(tiletune):
    with Path("huge.onnx").open("wb") as file:
        file.truncate(17 * 2**30)
    assert "limit" in tiletune("inspect", "huge.onnx", code=2).err


def test_a_failure_shows_no_traceback():
    ended = subprocess.run(
        [sys.executable, "-m", "tiletune.cli", "tune", "no.mlir"], capture_output=True, text=True
    )
    assert (ended.returncode, ended.stderr) == (
        2,
        f"tiletune: error: {Path.cwd()}/no.mlir: no such file\n",
    )
