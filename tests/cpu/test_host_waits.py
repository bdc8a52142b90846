"""A host wait splits a model's run into two submissions, between which every worker stands idle."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support.networks import RECIPE_CASES
from tests.support.samples import normal, onnx_model, write
from tiletune.runtime.description import ENLIST
from tiletune.tuner.api import Tuner, model_file


def host_waits(file, *recipes, call="@hal.fence.await"):
    with Tuner(threads=2).builds(model_file(file)) as builds:
        dump = [Path(sys.executable).with_name("iree-dump-module"), "--output=disassembly"]
        modules = (builds.module(recipe, {}) for recipe in recipes)
        texts = [subprocess.check_output([*dump, module], text=True) for module in modules]
    return [text.count(call) - (ENLIST in text) for text in texts]  # That runs once, at load.


def dense_layers(quantized):
    """Two layers from `x` to `y`, as floats or as ONNX Runtime's dynamic quantizer writes them."""
    nodes, weights = [], {"w_scale": np.float32(0.01), "w_zero": np.int8(0)} if quantized else {}
    for x, y in ("xh", "hy"):
        weights[f"w{x}"] = (normal(32, 32) * 30).astype(np.int8) if quantized else normal(32, 32)
        integer_product = [
            ("DynamicQuantizeLinear", x, f"bytes{x} scale{x} zero{x}"),
            ("MatMulInteger", f"bytes{x} w{x} zero{x} w_zero", f"sums{x}"),
            ("Cast", f"sums{x}", f"floats{x}", {"to": 1}),
            ("Mul", f"scale{x} w_scale", f"scales{x}"),
            ("Mul", f"floats{x} scales{x}", f"dense{x}"),
        ]
        nodes += integer_product if quantized else [("MatMul", f"{x} w{x}", f"dense{x}")]
        nodes.append(("Relu", f"dense{x}", y))
    return onnx_model(nodes, [1, 12, 32], [1, 12, 32], weights)


@pytest.mark.parametrize("network", dict.fromkeys(make for _, make in RECIPE_CASES))
def test_no_recipe_adds_a_host_wait(network):
    recipes = [tuple(recipe.split(",")) for recipe, make in RECIPE_CASES if make is network]
    plain, *counts = host_waits(network()[0], (), *recipes)
    assert plain > 0
    assert [x for x, count in zip(recipes, counts, strict=True) if count > plain] == []


def test_under_kernels_dynamic_quantization_adds_no_host_wait():
    [plain] = host_waits(dense_layers(quantized=False), ("kernels",))
    [with_kernels] = host_waits(dense_layers(quantized=True), ("kernels",))
    assert 0 < with_kernels <= plain


def test_under_kernels_checks_of_sizes_do_not_split_a_submission():
    kind = "tensor<?x64xf32>"
    file = write(f"""func.func @main(%x: {kind}) -> {kind} {{
      %zero = arith.constant 0 : index
      %rows = tensor.dim %x, %zero : {kind}
      %empty = tensor.empty(%rows) : {kind}
      %a = linalg.softmax dimension(1) ins(%x : {kind}) outs(%empty : {kind}) -> {kind}
      %some = arith.cmpi sgt, %rows, %zero : index
      cf.assert %some, "no rows"
      %y = linalg.softmax dimension(1) ins(%a : {kind}) outs(%empty : {kind}) -> {kind}
      return %y : {kind} }}""")
    stock, with_kernels = host_waits(file, (), ("kernels",), call="@hal.device.queue.execute")
    assert 0 < with_kernels < stock
