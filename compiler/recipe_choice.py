"""Which recipes are worth a look for a model, judged from the ops that it holds."""

from .iree.mlir import Operation, walk
from .iree.recipes.convolutions import convolution_rule, pointwise, unfolded
from .iree.recipes.erf import rational_erf
from .iree.recipes.integers import narrow_matmul
from .iree.recipes.rewriting import Rule, applies, comes_from_constants
from .iree.recipes.steps import KERNELS, Recipe, normalized
from .iree.recipes.sums import lane_sums
from .iree.recipes.weights import is_plain_matmul, pack_matmul
from .iree.recipes.winograd import winograd
from .passes.kernels.replacing import has_layers

_MATMULS = (
    "linalg.matmul",
    "linalg.batch_matmul",
    "linalg.quantized_matmul",
    "linalg.quantized_batch_matmul",
    "linalg.matvec",
    "linalg.vecmat",
)


def cpu_recipes(model: Operation, panel: int) -> list[Recipe]:
    """The likeliest winner first. IREE's default is always among them."""
    ops = [op for op in walk(model) if op.name.startswith("linalg.")]

    def step(name: str, *rules: Rule) -> list[str]:
        return [name] if applies(model, rules, panel) else []

    layout = _layout(ops)
    rounding = [*step("rational-erf", rational_erf), *step("lane-sums", lane_sums)]
    packed = step("packed-weights", pack_matmul, convolution_rule(pointwise, unfolded))
    fewer_products = step("winograd", convolution_rule(winograd))
    matmuls = [op for op in ops if op.name in _MATMULS]
    recipes: list[list[str]] = []
    if narrow := step("narrow-integers", narrow_matmul):
        # Quantizing amplifies the least change in rounding, so the exact recipe is a must.
        recipes += [[*layout, *narrow, "data-tiling"], [*layout, *narrow]]
    recipes += [[*layout, *rounding, *packed, *fewer_products], [*layout, *rounding, *packed]]
    convolves = any(op.name.startswith("linalg.conv_2d") for op in ops)
    if matmuls or convolves:
        recipes.append([*layout, *rounding, "data-tiling"])
    if any(op.results[0].type.shape[-1] % 16 for op in matmuls if op.name == "linalg.matmul"):
        recipes.append([*layout, *rounding, "padding"])
    recipes += [[*layout, *rounding], layout]
    if convolves:
        recipes.append([*layout, "im2col", "data-tiling"])
    likely = [recipe for recipe in recipes if recipe]
    if matmuls and not convolves and all(map(_streams_as_it_lies, matmuls)):
        likely.insert(0, rounding)
    if has_layers(model):
        likely.insert(0, [KERNELS])
    return list(dict.fromkeys([*map(normalized, likely), ()]))


def gpu_recipes(model: Operation) -> list[Recipe]:
    ops = list(walk(model))
    if not any(word in op.name for op in ops for word in ("conv_2d", "pooling")):
        return [()]
    return [(*_layout(ops), "named-convolutions"), (*_layout(ops), "im2col"), ()]


def _layout(ops: list[Operation]) -> list[str]:
    return ["channels-last"] if any("_nchw" in op.name for op in ops) else []


def _streams_as_it_lies(matmul: Operation) -> bool:
    """Without weights, packing is paid on every call, and seldom earns that back."""
    operands = list(matmul.operands)[:2]
    return is_plain_matmul(matmul) and all(
        str(x.type.element_type) == "f32" and not comes_from_constants(x) for x in operands
    )
