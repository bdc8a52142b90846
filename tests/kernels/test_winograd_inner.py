"""The variant that adds inputs to weights keeps f32's accuracy, whatever their sizes."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper, save

from tests.kernels.cases import epilogue, results_of, size
from tiletune.compiler.kernels.matmul.balancing import is_structured
from tiletune.compiler.kernels.ranking import violation
from tiletune.compiler.kernels.tiling import unshared_scheme
from tiletune.models.kernels.matmul import Matmul
from tiletune.tuner.api import Tuner, model_file

DEPTH, COLUMNS = 192, 77
DTYPES = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
VARYING = size(0, 40)
# The rows, the weights, the register tile and the block.
SCHEMES = [
    (VARYING, "f32", (5, 16, 8), (20, 0, 0)),
    (VARYING, "bf16", (4, 32, 8), (8, 0, 24)),
    (43, "f16", (5, 16, 8), (15, 0, 96)),
    (43, "f32", (3, 4, 8), (0, 0, 0)),
]


def pairs():
    for rows, weights, tile, block in SCHEMES:
        program = epilogue([rows, COLUMNS], "f32")
        kernel = Matmul(rows=rows, columns=COLUMNS, depth=DEPTH, weights=weights, epilogue=program)
        scheme = unshared_scheme("winograd-inner", tile, block)
        yield kernel, scheme.model_copy(update={"workgroups": 2})


def operands(random):
    """Named cases of 43 rows and their weights."""

    def normal(*shape):
        return random.standard_normal(shape)

    def spread(decades, *shape):
        return 10.0 ** random.uniform(-decades, decades, shape)

    x, w, by_depth = normal(43, DEPTH), normal(DEPTH, COLUMNS) / 20, spread(2, DEPTH)
    outliers, empty, infinite, dead = x.copy(), x.copy(), x.copy(), w.copy()
    outliers[:, [0, 1, 77]] *= 3000
    empty[::3] = 0
    infinite[2, 0], infinite[7, 3], infinite[41, 9] = np.inf, -np.inf, np.nan
    dead[5], dead[:, 6] = 0, 0
    return {
        "plain": (x, w),
        "positive": (np.abs(x) + 3, w),
        "rows of any size": (x * spread(25, 43, 1), w),
        "columns of any size": (x, w * spread(2, COLUMNS)),
        "features in any units": (x / by_depth, w * by_depth[:, None]),
        "outliers": (outliers, w),
        "zeros": (empty, dead),
        "infinite": (infinite, w),
        "few rows": (x[:3], w),
        "one row": (x[:1], w),
    }


def test_it_is_nearly_as_accurate_as_f32_and_no_row_moves_another():
    backend, kernels = Tuner(threads=2).target.backend, list(pairs())
    if refusal := violation(*kernels[0], backend.processor):
        pytest.skip(refusal)
    cases = operands(np.random.default_rng(0))

    def call(kernel, x, w):
        x = x if kernel.rows == VARYING else np.resize(x, (kernel.rows, DEPTH))
        return [len(x)], {"image": x.astype("f"), "weights": w.astype(DTYPES[kernel.weights])}

    calls = [[call(kernel, *case) for kernel, _ in kernels] for case in cases.values()]
    found = dict(zip(cases, results_of(kernels, backend, calls), strict=True))
    for plain, spoilt in zip(found["plain"], found["infinite"], strict=True):
        same = (plain == spoilt).reshape(-1, COLUMNS).all(axis=1)
        assert np.flatnonzero(~same).tolist() == [2, 7, 41]
    for (name, results), own in zip(found.items(), calls, strict=True):
        for (_, arrays), result in zip(own, results, strict=True):
            x, w = arrays["image"].astype(float), arrays["weights"].astype(float)
            with np.errstate(invalid="ignore"):
                wanted, result = x @ w, result.reshape(len(x), COLUMNS)
            finite = np.isfinite(x).all(axis=1)
            np.testing.assert_array_equal(result[~finite], wanted[~finite], name)
            # What a result would typically be, given its row and its column.
            typical = np.sqrt(x[finite] ** 2 @ (w**2).mean(1))[:, None] * np.sqrt((w**2).mean(0))
            bound = 1e-5 * typical / np.sqrt((w**2).mean())
            assert (np.abs(result[finite] - wanted[finite]) <= bound).all(), name


def filter_bank():
    return np.maximum(1 - np.abs(np.arange(DEPTH)[:, None] / 2.5 - np.arange(COLUMNS)), 0)


def test_only_weights_that_look_trained_may_take_it():
    random = np.random.default_rng(0)
    trained = random.standard_normal((DEPTH, COLUMNS)) * 10.0 ** random.uniform(-3, 3, COLUMNS)
    dead, passing_on, one_way, infinite = (trained.copy() for _ in range(4))
    dead[3], dead[:, :40] = 1e-30, 0
    passing_on[1:, 0], one_way[0, 1:], infinite[9, 9] = 0, 0, np.inf
    assert not is_structured(trained) and not is_structured(dead)
    table = random.integers(1, 900, (DEPTH, COLUMNS))
    for weights in (filter_bank(), np.triu(trained), table, passing_on, one_way, infinite):
        assert is_structured(weights)


@pytest.mark.parametrize(("device", "is_offered"), [("znver3", True), ("x86-64-v3", False)])
def test_a_filter_bank_keeps_to_plain_sums(device, is_offered):
    weights = {"bank": filter_bank(), "dense": np.random.default_rng(0).normal(size=(DEPTH, 256))}
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", name], [f"by_{name}"]) for name in weights],
        "main",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [300, DEPTH])],
        [helper.make_empty_tensor_value_info(f"by_{name}") for name in weights],
        [numpy_helper.from_array(x.astype("f"), name) for name, x in weights.items()],
    )
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), "bank.onnx")
    tuner = Tuner("cpu", device, threads=1)
    offered = {
        x.signature.kernel.columns: {y.variant for y in tuner.target.space.schemes(x.signature)}
        for x in tuner.inspect(model_file("bank.onnx"), ["kernels"])
    }
    assert "winograd-inner" not in offered[COLUMNS]
    assert ("winograd-inner" in offered[256]) == is_offered
