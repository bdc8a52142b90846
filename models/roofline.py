"""The least time that a dispatch can take: what it must do, over what the machine can do."""

from math import prod
from typing import Literal, Self

from pydantic import Field

from .elements import ElementType, is_float, width
from .kernels.description import KernelDescription
from .kernels.matmul import Matmul
from .kernels.tap_runs import tap_runs
from .signature import Signature
from .values import Json, Record

Bound = Literal["arithmetic", "memory"]

# A variant's products and weights, as shares of the direct variant's. Winograd's F(m, 3) takes
# (m + 2)^2 weights, and as many products for m^2 outputs, where direct takes 9 for each.
_OVER_DIRECT = {
    "strassen": (7 / 8, 7 / 4),
    "winograd-2": (16 / 36, 16 / 9),
    "winograd-4": (36 / 144, 36 / 9),
    "winograd-inner": (3 / 4, 1),
}


class Demand(Record):
    """What one call of a dispatch cannot do without, counted from its signature."""

    operations: float = Field(description="A multiply-add is one, as is any other scalar step.")
    element: ElementType = Field(description="What it multiplies.")
    weight_bytes: float
    other_bytes: float
    narrow_weights: bool = Field(default=False, description="No variant stores more of those.")
    run_share: float = Field(
        default=1,
        exclude_if=lambda share: share == 1,
        description="Of the products, how many `winograd-1d` is left with.",
    )

    @classmethod
    def of(cls, signature: Signature) -> Self:
        if kernel := signature.kernel:
            return cls(
                operations=kernel.operations,
                element=kernel.multiplied_type,
                weight_bytes=kernel.weight_bytes,
                other_bytes=kernel.activation_bytes,
                narrow_weights=kernel.has_narrow_weights,
                run_share=run_share(kernel),
            )
        ops = signature.ops
        constants = dict.fromkeys(x for op in ops for x in op.operands if x.origin == "constant")
        weights = sum(operand.bytes for operand in constants)
        return cls(
            operations=sum(prod(x.sizes) * (1 if x.is_contraction else len(x.body)) for x in ops),
            element=signature.inputs[0].type if signature.is_contraction else "f32",
            weight_bytes=weights,
            other_bytes=signature.memory_bytes - weights,
        )

    def under(self, scheme: Json | None) -> Self:
        """The other variants do fewer products than the direct one, and read more weights."""
        products, growth = over_direct((scheme or {}).get("variant", ""), self.run_share)
        operations, weights = self.operations * products, self.weight_bytes
        weights *= 1 if self.narrow_weights else growth
        return self.model_copy(update={"operations": operations, "weight_bytes": weights})

    @property
    def bytes(self) -> float:
        return self.weight_bytes + self.other_bytes


def over_direct(variant: str, run_share: float) -> tuple[float, float]:
    """A variant's products and weights, as shares of the direct variant's."""
    is_by_runs = variant == "winograd-1d"
    return (run_share, 2 * run_share) if is_by_runs else _OVER_DIRECT.get(variant, (1, 1))


def run_share(kernel: KernelDescription) -> float:
    """Of a kernel's products, how many `winograd-1d` is left with."""
    if not (isinstance(kernel, Matmul) and kernel.windows):
        return 1
    return tap_runs(kernel.windows[-1]).products / (2 * kernel.windows[-1].taps)


class Rates(Record):
    """What a machine does in a second, on the threads that the model runs on."""

    multiply_adds: float = Field(gt=0, description="In f32. Measured on one core, times threads.")
    cache_bytes: float = Field(gt=0, description="From the L2 cache. Measured likewise.")
    weight_bytes: float = Field(gt=0, description="Measured on an array of the weights' size.")
    byte_products: int = Field(default=1, description="To one in f32, by the instruction set.")

    def operations(self, element: ElementType) -> float:
        """The rate for a type, derived from that for f32."""
        are_bytes = not is_float(element) and width(element) == 1
        each = self.byte_products if are_bytes else min(1, 4 / width(element))
        return self.multiply_adds * each

    def at_least(self, demand: Demand, seconds: float) -> Self:
        """Raises the rates to those that a call proves, by doing `demand` in so many seconds."""
        arithmetic = max(1, demand.operations / self.operations(demand.element) / seconds)
        weights = min(max(self.weight_bytes, demand.weight_bytes / seconds), self.cache_bytes)
        raised = {"multiply_adds": self.multiply_adds * arithmetic, "weight_bytes": weights}
        return self.model_copy(update=raised)

    def least_seconds(self, demand: Demand) -> tuple[float, Bound]:
        """Weights come from wherever all of them fit. Other data is taken to be in the cache."""
        arithmetic = demand.operations / self.operations(demand.element)
        memory = demand.weight_bytes / self.weight_bytes + demand.other_bytes / self.cache_bytes
        return (arithmetic, "arithmetic") if arithmetic >= memory else (memory, "memory")
