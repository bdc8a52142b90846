"""Matrix products, Einsum and determinants, against ONNX Runtime."""

import numpy as np
import pytest

from tests.support.onnx_graphs import (
    assert_like_onnx_runtime,
    assert_same,
    in_numpy,
    normal,
    parsed,
)


def on_shapes(call, *cases, opset=18):
    """`call` reads the inputs a, b and so on. Each case has their shapes, and all sizes vary."""
    names = "abcd"[: len(cases[0])]
    sides = [
        ",".join(f"{x}{i}" for i in range(len(s))) for x, s in zip(names, cases[0], strict=True)
    ]
    inputs = ", ".join(
        f"float[{s}] {x}" if s else f"float {x}" for x, s in zip(names, sides, strict=True)
    )
    model = parsed(f"({inputs}) => (y) {{ y = {call}({', '.join(names)}) }}", opset)
    feeds = [
        {x: normal(*s, seed=ord(x)) for x, s in zip(names, case, strict=True)} for case in cases
    ]
    assert_like_onnx_runtime(model, *feeds)


@pytest.mark.parametrize(
    "cases",
    [
        [((2, 3), (3, 4)), ((0, 3), (3, 4)), ((2, 0), (0, 4)), ((2, 3), (1, 4))],
        [((3,), (2, 3, 4)), ((3,), (2, 2, 4))],
        [((2, 4, 3), (3,))],
        [((3,), (3,))],
        [((2, 1, 4, 3), (5, 3, 2)), ((2, 5, 4, 3), (1, 3, 2)), ((2, 3, 4, 3), (5, 3, 2))],
    ],
)
def test_matmul_broadcasts_batches_but_not_depths(cases):
    on_shapes("MatMul", *cases)


def test_matmul_of_integers_is_exact():
    model = parsed("(int64[n,2] a) => (y) { y = MatMul(a, b) }", b=[[2**40 + 1], [-3]])
    assert_like_onnx_runtime(model, {"a": np.array([[5, 7], [-1, 2]])})


def test_gemm_transposes_scales_and_broadcasts():
    addends = [(2, 4), (1, 4), (2, 1), (3, 4)]
    on_shapes(
        "Gemm<transA=1, transB=1, alpha=0.5, beta=-2.0>", *(((3, 2), (4, 3), c) for c in addends)
    )


@pytest.mark.parametrize(
    ("call", "shapes"),
    [
        ("FusedMatMul<transA=1, alpha=0.25>", [(2, 3, 4), (3, 5)]),
        ("FusedMatMul<transBatchA=1, transBatchB=1, transB=1>", [(4, 2, 6, 3), (5, 2, 6, 3)]),
        ("FusedMatMul<transA=1, transB=1>", [(3,), (5, 3)]),
        ('FusedGemm<activation="LeakyRelu", activation_alpha=0.3>', [(2, 3), (3, 4), (4,)]),
        ('FusedGemm<activation="Softsign", transB=1>', [(2, 3), (4, 3)]),
        ('FusedConv<activation="Clip", activation_params=[0.0, 1.5]>', [(1, 2, 5), (3, 2, 2)]),
        (
            'FusedConv<activation="HardSigmoid", activation_params=[0.3, 0.4]>',
            [(1, 2, 4, 4), (3, 2, 2, 2), (3,), (1, 3, 3, 3)],
        ),
    ],
)
def test_fused_products(call, shapes):
    on_shapes(f"com.microsoft.{call}", shapes)


def test_gemm_fast_gelu_is_its_two_steps():
    """ONNX Runtime has it only for GPUs."""
    text = "(float[n,3] x) => (float[n,4] y) { y = com.microsoft.GemmFastGelu(x, w, b) }"
    x, w, b = normal(2, 3), normal(3, 4), normal(4)
    z = x @ w + b
    wanted = z / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (z + 0.044715 * z**3)))
    assert_same(in_numpy(parsed(text, w=w, b=b))({"x": x}), [wanted])


@pytest.mark.parametrize(
    ("equation", "cases"),
    [
        ("bhqd, bhkd -> bhqk", [[(2, 3, 4, 5), (2, 3, 6, 5)], [(2, 3, 4, 5), (2, 3, 6, 4)]]),
        ("...ij,...jk", [[(2, 1, 3, 4), (1, 5, 4, 2)]]),
        ("ij,jk,kl->li", [[(2, 3), (3, 4), (4, 5)]]),
        ("iij,jk->k", [[(3, 3, 2), (2, 4)], [(3, 2, 2), (2, 4)]]),
        ("ij,ij->i", [[(2, 3), (2, 1)], [(1, 3), (2, 3)], [(0, 3), (0, 3)]]),
        ("ba", [[(2, 3)]]),
        ("i,j", [[(2,), (3,)]]),
        ("a...b->b...", [[(2, 3, 4, 5)]]),
    ],
)
def test_einsum(equation, cases):
    on_shapes(f'Einsum<equation="{equation}">', *cases)


@pytest.mark.parametrize("side", [1, 2, 5])
def test_det_pivots_and_survives_singular_matrices(side):
    x = normal(4, side, side)
    x[0], x[1], x[2, :, 0] = np.eye(side)[::-1], 1, 0
    assert_like_onnx_runtime(
        parsed(f"(float[n,{side},{side}] x) => (y) {{ y = Det(x) }}"), {"x": x}
    )
