"""Which inputs are valid for a dispatch or a model, and how close its results must be."""

from collections.abc import Iterable
from math import prod, sqrt

from ...compiler.iree.probe import Buffer
from ...compiler.traits import Traits
from ...models.elements import ElementType
from ...models.kernels.description import KernelTensor
from ...models.kernels.families import Kernel
from ...models.signature import Signature
from .comparison import InputTensor, Tolerance

_EPSILONS = {"f16": 2**-10, "bf16": 2**-7, "f32": 2**-23, "f64": 2**-52}
_SMALL = (1, 16)
_SHIFTS = ("arith.shli", "arith.shrsi", "arith.shrui", "tosa.apply_scale")
_DIVISIONS = ("divsi", "divui", "remsi", "remui", "floordivsi", "ceildivsi")
# Recipes such as Winograd's round differently, and errors grow from layer to layer.
_MODEL_ROUNDINGS = 2000
_LOOSEST_MODEL_TOLERANCE = 0.05
_QUANTIZATION_NOISE = 0.15


def probe_input(signature: Signature, buffer: Buffer) -> InputTensor:
    low, high = (0, 2) if buffer.type == "i1" else _integer_range(signature, buffer)
    # Scaled like trained weights, so that fused activations do not saturate.
    scale = 1 / sqrt(_reduction_length(signature)) if buffer.weights else 1
    return InputTensor(
        shape=(buffer.elements,),
        type="i8" if buffer.type == "i4" else buffer.type,  # A byte holds two of them.
        low=low,
        high=high,
        scale=scale,
        may_multiply=buffer.type == "i32" and (low, high) == _SMALL,
        weights=buffer.weights,
        written=buffer.written,
    )


def _integer_range(signature: Signature, buffer: Buffer) -> tuple[int, int]:
    steps = [step for op in signature.ops for step in op.body]
    tables = [step.detail for step in steps if step.op == "tensor.extract" and step.detail]
    if tables and buffer.type != "i8":
        return 0, min((size for shape in tables for size in shape if size > 1), default=1)
    if any(step.op.removeprefix("arith.") in _DIVISIONS for step in steps):
        return 1, 100
    if any(step.op in _SHIFTS for step in steps) and _is_vector(signature, buffer):
        # Per-channel shifts and multipliers: any value that is valid as a shift will do.
        return (8, 16) if buffer.type == "i8" else _SMALL
    return -128, 128


def _is_vector(signature: Signature, buffer: Buffer) -> bool:
    return buffer.elements <= max(signature.sizes) and not buffer.written


def model_input(shape: tuple[int, ...], element: ElementType) -> InputTensor:
    """Describes a seeded input. Wide integers are 0 or 1: valid as ids, indices and masks."""
    low, high = {"i8": (-128, 128), "i4": (-8, 8)}.get(element, (0, 2))
    return InputTensor(shape=shape, type=element, low=low, high=high)


def kernel_input(kernel: Kernel, name: str, operand: KernelTensor) -> InputTensor:
    """Bytes that are not a product's own operands are zero points, masks or shifts."""
    own = name in kernel.tensors or operand.count > kernel.sizes[1]
    low, high = (-128, 128) if operand.element == "i8" and own else (0, 2)
    return InputTensor(shape=(operand.count,), type=operand.element, low=low, high=high)


def dispatch_tolerance(signature: Signature) -> Tolerance:
    """Summing n terms in another order moves the result by about sqrt(n) roundings."""
    if kernel := signature.kernel:
        # Variants such as Winograd's round otherwise, as recipes do.
        types = [kernel.element, *(step.type for step in kernel.fused_steps)]
        return _tolerance(types, _MODEL_ROUNDINGS, _LOOSEST_MODEL_TOLERANCE)
    types = [value.type for op in signature.ops for value in (*op.operands, *op.body)]
    return _tolerance(types, 16 + 4 * sqrt(_reduction_length(signature)), 0.1)


def model_tolerance(traits: Traits) -> Tolerance:
    """Returns that of the least precise type that the model computes."""
    return _tolerance(traits.types, _MODEL_ROUNDINGS, _LOOSEST_MODEL_TOLERANCE)


def with_quantization_noise(traits: Traits) -> Tolerance:
    """Returns the tolerance for a build whose floats round otherwise than the untuned build's.

    Where activations are rounded to bytes, a change in a float's last bit moves some byte by a
    whole step, and a few layers later the two builds differ by the quantization's own noise.
    It serves only where no outside reference can run the build and compare its layers.
    """
    return model_tolerance(traits).model_copy(
        update={"overall": _QUANTIZATION_NOISE * traits.quantizes}
    )


def _tolerance(types: Iterable[str], roundings: float, loosest: float) -> Tolerance:
    epsilons = [_EPSILONS[name] for name in types if name in _EPSILONS]
    if not epsilons:
        return Tolerance(relative=0)
    return Tolerance(relative=min(loosest, roundings * max(epsilons)), rounded_share=0.001)


def _reduction_length(signature: Signature) -> int:
    return max(prod(op.sizes[loop] for loop in op.reductions) for op in signature.ops)
