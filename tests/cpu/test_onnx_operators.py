"""The onnx package's own cases, for the operators that we rewrite.

Each must pass wherever it passes in stock IREE. A run takes one case of each operator that a
rewrite changes; `ONNX_CASES=all` takes every case of those operators.
"""

import os
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
from iree.compiler.tools.import_onnx import __main__ as stock_importer
from onnx.backend.test.case import node

from tiletune.compiler.iree.compiler import compile_file
from tiletune.compiler.iree.mlir import save
from tiletune.compiler.mlir.onnx_models import import_onnx
from tiletune.compiler.mlir.onnx_rewrites.preparing import ALL_RULES, prepared
from tiletune.runtime import load

REWRITTEN = {name.rpartition(".")[2] for name in ALL_RULES}
CRASHES_STOCK_IREE = "test_constant_pad_negative_pads"


def operators(model):
    return [x.op_type for x in model.graph.node]


def is_changed(case):
    with suppress(Exception):
        copy = onnx.load_from_string(case.model.SerializeToString())
        return operators(prepared(copy, {}, Path())[0]) != operators(case.model)
    return False


def chosen_cases():
    with warnings.catch_warnings(action="ignore"):
        cases = [x for x in node.collect_testcases(None) if len(x.model.graph.node) == 1]
    cases = [x for x in cases if x.name != CRASHES_STOCK_IREE]
    halves = (
        x for x in cases if any(y.type.tensor_type.elem_type == 10 for y in x.model.graph.input)
    )
    cases = [*(x for x in cases if operators(x.model)[0] in REWRITTEN), *halves]
    if os.environ.get("ONNX_CASES") == "all":
        return list({x.name: x for x in cases}.values())
    return list({operators(x.model)[0]: x for x in reversed(cases) if is_changed(x)}.values())


def ours():
    save(import_onnx(Path("case.onnx"), {}, False)[0], Path("case.mlir"))


def stock():
    stock_importer.main(stock_importer.parse_arguments(["case.onnx", "-o", "case.mlir"]))


def failure(case, importer, flags):
    """None if the case passes."""
    onnx.save(case.model, "case.onnx")
    inputs, expected = (
        [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in side]
        for side in case.data_sets[0]
    )
    try:
        importer()
        compile_file(Path("case.mlir"), Path("case.vmfb"), flags)
        results = load("case.vmfb", threads=1)(*map(np.asarray, inputs))
        for got, wanted in zip([results] if len(expected) == 1 else results, expected, strict=True):
            got = got.view(wanted.dtype) if got.dtype.kind in "iu" else got
            rounding = 2e-3 if wanted.dtype == np.float16 else 1e-5
            np.testing.assert_allclose(
                got.astype(float), wanted.astype(float), case.rtol + rounding, rounding
            )
    except Exception as error:
        return f"{case.name}: {str(error).strip()[:200]}"
    return None


def test_a_rewritten_operator_passes_wherever_stock_iree_does(tuner):
    flags, cases = tuner.target.backend.device_flags, chosen_cases()
    failed = [(case, why) for case in cases if (why := failure(case, ours, flags))]
    print(f"{len(cases) - len(failed)} of {len(cases)} cases pass")
    assert [why for case, why in failed if not failure(case, stock, flags)] == []
    assert len(failed) < len(cases)
