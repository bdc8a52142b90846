"""The GELU family, and operators that ONNX Runtime fuses with an activation or a transpose."""

from math import pi, sqrt

from .expansion import END, Expansion, Rule, Unsupported


def _erf_gelu(e: Expansion, x: str) -> str:
    erf = e.op("Erf", e.op("Div", x, sqrt(2)))
    return e.op("Mul", e.op("Mul", x, e.op("Add", erf, 1.0)), 0.5)


def _tanh_gelu(e: Expansion, x: str) -> str:
    cubic = e.op("Mul", e.op("Mul", e.op("Mul", x, x), x), 0.044715)
    tanh = e.op("Tanh", e.op("Mul", e.op("Add", x, cubic), sqrt(2 / pi)))
    return e.op("Mul", e.op("Mul", x, e.op("Add", tanh, 1.0)), 0.5)


def _gelu(e: Expansion) -> list[str]:
    return [_erf_gelu(e, e.plus(*e.inputs(2)))]


def _fast_gelu(e: Expansion) -> list[str]:
    return [_tanh_gelu(e, e.plus(*e.inputs(2)))]


def _gemm_fast_gelu(e: Expansion) -> list[str]:
    x, weights, bias = e.inputs(3)
    return [_tanh_gelu(e, e.plus(e.op("MatMul", x, weights), bias))]


def _quick_gelu(e: Expansion) -> list[str]:
    [x], alpha = e.inputs(1), e.attributes.get("alpha", 1.702)
    return [e.op("Mul", x, e.op("Sigmoid", x if alpha == 1 else e.op("Mul", x, alpha)))]


def _bias_split_gelu(e: Expansion) -> list[str]:
    x, bias = e.inputs(2)
    half, total = e.static_size(bias, 0) // 2, e.op("Add", x, bias)
    return [e.op("Mul", e.sliced(total, 0, half), _erf_gelu(e, e.sliced(total, half, END)))]


def _bias_add(e: Expansion) -> list[str]:
    x, bias, skip = e.inputs(3)
    return [e.plus(e.plus(x, bias), skip)]


def _fused_matmul(e: Expansion) -> list[str]:
    def arranged(x: str, side: str) -> str:
        swap, batch = (e.attributes.get(f"trans{kind}{side}") for kind in ("", "Batch"))
        if not (swap or batch) or (rank := len(e.shape(x))) < 2:
            return x
        order = [*range(1, rank - 1), 0, rank - 1] if batch else list(range(rank))
        return e.op("Transpose", x, perm=[*order[:-2], *order[:-3:-1]] if swap else order)

    a, b = e.inputs(2)
    product, alpha = (
        e.op("MatMul", arranged(a, "A"), arranged(b, "B")),
        e.attributes.get("alpha", 1),
    )
    return [product if alpha == 1 else e.op("Mul", product, alpha)]


def _fused_conv(e: Expansion) -> list[str]:
    *operands, addend = e.inputs(4)
    window = e.chosen("auto_pad", "dilations", "group", "kernel_shape", "pads", "strides")
    result = e.plus(e.op("Conv", *operands, **window), addend)
    return [_activated(e, result, e.attributes.get("activation_params", []))]


def _fused_gemm(e: Expansion) -> list[str]:
    result = e.op("Gemm", *e.inputs(3), **e.chosen("alpha", "beta", "transA", "transB"))
    return [_activated(e, result, list(e.chosen("activation_alpha", "activation_beta").values()))]


def _activated(e: Expansion, x: str, parameters: list[float]) -> str:
    match kind := e.attributes.get("activation"):
        case None | "":
            return x
        case "Clip":
            return e.op(kind, x, *parameters)
        case "Relu" | "Tanh" | "Sigmoid" | "Softplus" | "LeakyRelu" | "HardSigmoid" | "Elu":
            return e.op(kind, x, **dict(zip(("alpha", "beta"), parameters, strict=False)))
        case _:
            raise Unsupported(f"with the activation {kind}")


RULES: dict[str, Rule] = {
    "com.microsoft.Gelu": _gelu,
    "com.microsoft.BiasGelu": _gelu,
    "com.microsoft.FastGelu": _fast_gelu,
    "com.microsoft.GemmFastGelu": _gemm_fast_gelu,
    "com.microsoft.QuickGelu": _quick_gelu,
    "com.microsoft.BiasSplitGelu": _bias_split_gelu,
    "com.microsoft.BiasAdd": _bias_add,
    "com.microsoft.FusedMatMul": _fused_matmul,
    "com.microsoft.FusedConv": _fused_conv,
    "com.microsoft.FusedGemm": _fused_gemm,
}
