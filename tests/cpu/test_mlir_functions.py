"""Models in MLIR under the `kernels` recipe, against what the stock compiler makes of them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.support.onnx_graphs import assert_same, normal
from tests.support.samples import write
from tiletune.compiler.iree.compiler import compile_file
from tiletune.runtime import load
from tiletune.tuner.api import model_file

A, B, C, ROWS = "tensor<6x20xf32>", "tensor<20x9xf32>", "tensor<6x9xf32>", "tensor<?x20xf32>"
SAME = "affine_map<(i, j) -> (i, j)>"
PARALLEL = 'iterator_types = ["parallel", "parallel"]'
PRODUCT = f"""%zeros = arith.constant dense<0.0> : {C}
  %c = linalg.matmul ins(%a, %b : {A}, {B}) outs(%zeros : {C}) -> {C}"""
ANY_ROWS = f"""%first = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %rows = tensor.dim %a, %first : {ROWS}
  %empty = tensor.empty(%rows) : tensor<?x9xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<?x9xf32>) -> tensor<?x9xf32>
  %c = linalg.matmul ins(%a, %b : {ROWS}, {B}) outs(%zeros : tensor<?x9xf32>) -> tensor<?x9xf32>"""
FACTORS = [normal(6, 20), normal(20, 9)]
DYNAMIC_FACTORS = [[normal(rows, 20), normal(20, 9)] for rows in (1, 2, 13)]


def mapped(result, source, kind, steps, element="f32"):
    """An elementwise op of two axes, whose `steps` turn `%x` into `%y`."""
    return f"""{result} = linalg.generic {{indexing_maps = [{SAME}, {SAME}], {PARALLEL}}}
      ins({source} : {kind}) outs({source} : {kind}) {{
      ^bb0(%x: {element}, %out: {element}):
        {steps}
        linalg.yield %y : {element}
      }} -> {kind}"""


def attention(mask):
    q, k, v, out = (f"tensor<2x{n}x{d}xf32>" for n, d in ((5, 16), (11, 16), (11, 8), (5, 8)))
    axes = ["b, m, d", "b, n, d", "b, n, e", "", *["b, m, n"] * bool(mask), "b, m, e"]
    maps = ", ".join(f"affine_map<(b, m, d, n, e) -> ({x})>" for x in axes)
    kind = f"tensor<2x5x11x{mask}>"
    argument, name, typed = (f", {x}" * bool(mask) for x in (f"%mask: {kind}", "%mask", kind))
    return f"""(%q: {q}, %k: {k}, %v: {v}{argument}) -> {out} {{
      %scale = arith.constant 0.25 : f32
      %empty = tensor.empty() : {out}
      %r = iree_linalg_ext.attention <indexing_maps = [{maps}]>
        ins(%q, %k, %v, %scale{name} : {q}, {k}, {v}, f32{typed}) outs(%empty : {out}) {{
        ^bb0(%score: f32):
          iree_linalg_ext.yield %score : f32
      }} -> {out}
      return %r : {out} }}"""


HEADS = [normal(2, 5, 16), normal(2, 11, 16), normal(2, 11, 8)]
SCALED = f"{SAME}, affine_map<(i, j) -> ()>, affine_map<(i, j) -> ()>, {SAME}"

# For each function: its text, the inputs of some calls, and the kernels that it must have.
LINALG = {
    "an_op_that_stays": (
        f"""(%a: {A}, %b: {B}) -> {C} {{
          {PRODUCT}
          %empty = tensor.empty() : {C}
          %sorted = iree_linalg_ext.sort dimension(1) ins(%c : {C}) outs(%empty : {C}) {{
            ^bb0(%x: f32, %y: f32):
              %less = arith.cmpf olt, %x, %y : f32
              iree_linalg_ext.yield %less : i1
          }} -> {C}
          %r = linalg.softmax dimension(1) ins(%sorted : {C}) outs(%empty : {C}) -> {C}
          return %r : {C} }}""",
        [FACTORS],
        {"matmul", "softmax"},
    ),
    "regions_that_capture": (
        f"""(%a: {A}, %b: {B}, %count: tensor<i32>) -> ({C}, {C}) {{
          {PRODUCT}
          %first = arith.constant 0 : index
          %one = arith.constant 1 : index
          %number = tensor.extract %count[] : tensor<i32>
          %end = arith.index_cast %number : i32 to index
          %total = scf.for %i = %first to %end step %one iter_args(%sum = %c) -> {C} {{
            %next = arith.addf %sum, %c : {C}
            scf.yield %next : {C}
          }}
          %many = arith.cmpi sgt, %end, %one : index
          %chosen = scf.if %many -> {C} {{
            scf.yield %c : {C}
          }} else {{
            %negated = arith.negf %c : {C}
            scf.yield %negated : {C}
          }}
          return %total, %chosen : {C}, {C} }}""",
        [[*FACTORS, np.array(count, np.int32)] for count in (0, 3)],
        {"matmul"},
    ),
    "the_size_of_a_result": (
        f"""(%a: {ROWS}, %b: {B}) -> (tensor<?x9xf32>, tensor<i64>) {{
          {ANY_ROWS}
          %size = tensor.dim %c, %first : tensor<?x9xf32>
          %room = tensor.empty(%size) : tensor<?x9xf32>
          %r = linalg.softmax dimension(1) ins(%c : tensor<?x9xf32>) outs(%room : tensor<?x9xf32>)
            -> tensor<?x9xf32>
          %number = arith.index_cast %size : index to i64
          %told = tensor.from_elements %number : tensor<i64>
          return %r, %told : tensor<?x9xf32>, tensor<i64> }}""",
        DYNAMIC_FACTORS,
        {"matmul", "softmax"},
    ),
    "a_negative_quotient": (
        f"""(%a: {ROWS}, %b: {B}) -> tensor<?x9xf32> {{
          {ANY_ROWS}
          %four = arith.constant 4 : i64
          %size = arith.index_cast %rows : index to i64
          %less = arith.subi %size, %four : i64
          %part = arith.divsi %less, %four : i64
          %shift = arith.sitofp %part : i64 to f32
          {mapped("%r", "%c", "tensor<?x9xf32>", "%y = arith.addf %x, %shift : f32")}
          return %r : tensor<?x9xf32> }}""",
        DYNAMIC_FACTORS,
        {"matmul"},
    ),
    "a_number_beyond_any_size": (
        f"""(%a: tensor<3x5xi64>, %seed: tensor<i64>) -> tensor<3x5xi64> {{
          %number = tensor.extract %seed[] : tensor<i64>
          %limit = arith.constant 5000000000 : i64
          %least = arith.minsi %number, %limit : i64
          {mapped("%r", "%a", "tensor<3x5xi64>", "%y = arith.addi %x, %least : i64", "i64")}
          return %r : tensor<3x5xi64> }}""",
        [[np.arange(15).reshape(3, 5), np.array(seed)] for seed in (7, 2**40, -(2**40))],
        set(),
    ),
    "unsigned_indices": (
        f"""(%table: tensor<256xf32>, %codes: tensor<3x5xi8>) -> tensor<3x5xf32> {{
          %empty = tensor.empty() : tensor<3x5xf32>
          %r = linalg.generic {{indexing_maps = [{SAME}, {SAME}], {PARALLEL}}}
            ins(%codes : tensor<3x5xi8>) outs(%empty : tensor<3x5xf32>) {{
            ^bb0(%code: i8, %out: f32):
              %at = arith.index_castui %code : i8 to index
              %y = tensor.extract %table[%at] : tensor<256xf32>
              linalg.yield %y : f32
          }} -> tensor<3x5xf32>
          return %r : tensor<3x5xf32> }}""",
        [[normal(256), np.arange(-7, 8, dtype=np.int8).reshape(3, 5)]],
        set(),
    ),
    "attention": (attention(""), [HEADS], {"attention"}),
    "added_mask": (attention("f32"), [[*HEADS, normal(2, 5, 11)]], {"attention"}),
    "boolean_mask": (attention("i1"), [[*HEADS, normal(2, 5, 11) > -1]], {"attention"}),
    "quantized": (
        f"""(%x: {A}, %b: {B}) -> {C} {{
          %scale = arith.constant 0.03125 : f32
          %point = arith.constant 120 : i8
          %room = tensor.empty() : tensor<6x20xi8>
          %bytes = iree_linalg_ext.quantize_affine <indexing_maps = [{SCALED}],
            quant_min = 0, quant_max = 255, storage_unsigned, zp_unsigned>
            ins(%x, %scale, %point : {A}, f32, i8) outs(%room : tensor<6x20xi8>) -> tensor<6x20xi8>
          %a = iree_linalg_ext.dequantize_affine <indexing_maps = [{SCALED}],
            input_unsigned, zp_unsigned>
            ins(%bytes, %scale, %point : tensor<6x20xi8>, f32, i8) outs(%x : {A}) -> {A}
          {PRODUCT}
          return %c : {C} }}""",
        [[FACTORS[0] * 3, FACTORS[1]]],
        {"matmul"},
    ),
}
TOSA = {
    "convolution": (
        """(%x: tensor<?x9x9x8xf32>, %w: tensor<16x3x3x8xf32>, %bias: tensor<16xf32>)
            -> tensor<?x4x4x16xf32> {
          %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
          %c = "tosa.conv2d"(%x, %w, %bias, %zero, %zero) {acc_type = f32,
            dilation = array<i64: 1, 1>, pad = array<i64: 1, 1, 1, 1>, stride = array<i64: 1, 1>}
            : (tensor<?x9x9x8xf32>, tensor<16x3x3x8xf32>, tensor<16xf32>, tensor<1xf32>,
              tensor<1xf32>) -> tensor<?x9x9x16xf32>
          %r = "tosa.max_pool2d"(%c) {kernel = array<i64: 3, 3>, pad = array<i64: 0, 0, 0, 0>,
            stride = array<i64: 2, 2>} : (tensor<?x9x9x16xf32>) -> tensor<?x4x4x16xf32>
          return %r : tensor<?x4x4x16xf32> }""",
        [[normal(batch, 9, 9, 8), normal(16, 3, 3, 8), normal(16)] for batch in (1, 3)],
        {"convolution", "pooling"},
    ),
}
STABLEHLO = {
    "dense": (
        f"""(%a: {ROWS}, %b: {B}) -> tensor<?xf32> {{
          %c = stablehlo.dot %a, %b : ({ROWS}, {B}) -> tensor<?x9xf32>
          %t = stablehlo.tanh %c : tensor<?x9xf32>
          %zero = stablehlo.constant dense<0.0> : tensor<f32>
          %r = stablehlo.reduce(%t init: %zero) applies stablehlo.add across dimensions = [1]
            : (tensor<?x9xf32>, tensor<f32>) -> tensor<?xf32>
          return %r : tensor<?xf32> }}""",
        DYNAMIC_FACTORS,
        {"matmul"},
    ),
}


def torch(*shape):
    return f"!torch.vtensor<[{','.join(map(str, shape))}],f32>"


X, Y, IMAGE, MAP = torch("?", "?", 20), torch("?", "?", 9), torch("?", 8, 7, 7), torch("?", 9, 7, 7)
Q, K = torch("?", 2, "?", 16), torch("?", 2, "?", 16)
TORCH = {
    "dense": (
        f"""(%x: {X}, %w: {torch(9, 20)}, %bias: {torch(9)}) -> {Y} {{
          %none = torch.constant.none
          %last = torch.constant.int -1
          %size = torch.constant.int 9
          %tiny = torch.constant.float 1.0e-5
          %no = torch.constant.bool false
          %exact = torch.constant.str "none"
          %shape = torch.prim.ListConstruct %size : (!torch.int) -> !torch.list<int>
          %c = torch.aten.linear %x, %w, %bias : {X}, {torch(9, 20)}, {torch(9)} -> {Y}
          %g = torch.aten.gelu %c, %exact : {Y}, !torch.str -> {Y}
          %n = torch.aten.layer_norm %g, %shape, %bias, %bias, %tiny, %no
            : {Y}, !torch.list<int>, {torch(9)}, {torch(9)}, !torch.float, !torch.bool -> {Y}
          %r = torch.aten.softmax.int %n, %last, %none : {Y}, !torch.int, !torch.none -> {Y}
          return %r : {Y} }}""",
        [[normal(*sizes, 20), normal(9, 20), normal(9)] for sizes in ((1, 1), (3, 7))],
        {"matmul"},
    ),
    "convolution": (
        f"""(%x: {IMAGE}, %w: {torch(9, 8, 3, 3)}, %bias: {torch(9)}) -> {MAP} {{
          %one = torch.constant.int 1
          %ones = torch.prim.ListConstruct %one, %one : (!torch.int, !torch.int) -> !torch.list<int>
          %c = torch.aten.conv2d %x, %w, %bias, %ones, %ones, %ones, %one
            : {IMAGE}, {torch(9, 8, 3, 3)}, {torch(9)}, !torch.list<int>, !torch.list<int>,
              !torch.list<int>, !torch.int -> {MAP}
          %r = torch.aten.relu %c : {MAP} -> {MAP}
          return %r : {MAP} }}""",
        [[normal(batch, 8, 7, 7), normal(9, 8, 3, 3), normal(9)] for batch in (1, 3)],
        {"convolution"},
    ),
    "attention": (
        f"""(%q: {Q}, %k: {K}, %v: {K}) -> {Q} {{
          %none = torch.constant.none
          %no = torch.constant.bool false
          %never = torch.constant.float 0.0
          %r = torch.aten.scaled_dot_product_attention %q, %k, %v, %none, %never, %no, %none, %no
            : {Q}, {K}, {K}, !torch.none, !torch.float, !torch.bool, !torch.none, !torch.bool -> {Q}
          return %r : {Q} }}""",
        [[normal(2, 2, n, 16, seed=i) for i, n in enumerate((5, 12, 12))]],
        {"attention"},
    ),
}
DIALECTS = {"linalg": LINALG, "tosa": TOSA, "stablehlo": STABLEHLO, "torch": TORCH}


def text_of(functions):
    return "\n".join(f"func.func @{name}{text}" for name, (text, _, _) in functions.items())


def results(module, function, inputs):
    found = load(module, function=function)(*inputs)
    return found if isinstance(found, tuple) else (found,)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_function_gets_its_kernels_and_keeps_its_results(dialect, tuner):
    functions = DIALECTS[dialect]
    path = write(text_of(functions))
    compile_file(path, Path("stock.vmfb"), tuner.target.backend.device_flags)
    with tuner.builds(model_file(path)) as builds:
        module = builds.module(("kernels",), {})
        for name, (_, calls, families) in functions.items():
            dispatches = replace(builds, function=name).dispatches(("kernels",))
            signatures = [x.signature for x in dispatches if x.signature]
            assert {x.family for x in signatures if x.kernel} >= families, name
            for inputs in calls:
                assert_same(results(module, name, inputs), results("stock.vmfb", name, inputs))
