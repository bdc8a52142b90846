"""A CPU's space: the schemes of generated kernels beside those of IREE's own dispatches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ...models.cpu.scheme import CpuScheme
from ...models.cpu.space import CpuSpace
from ...models.kernels.processor import Processor
from ...models.kernels.scheme import KernelScheme
from ...models.regression import Regression
from ...models.signature import Signature
from ...models.space import Terms
from . import features, ranking

AnyScheme = CpuScheme | KernelScheme

_SEARCHED = 200


@dataclass(frozen=True)
class SpaceWithKernels:
    """Each method answers for a kernel itself, and leaves any other signature to `iree`."""

    iree: CpuSpace
    find_processor: Callable[[], Processor]
    """It may ask the compiler, which a prediction for one of IREE's dispatches must not need."""

    needs_scheme = False
    cycles_a_second = CpuSpace.cycles_a_second

    @property
    def processor(self) -> Processor:
        return self.find_processor()

    @property
    def validated_mode(self) -> Literal["scyc", "svrcyc"]:
        return self.iree.validated_mode

    @property
    def shipped_correction(self) -> Regression | None:
        return self.iree.shipped_correction

    def parse(self, data: Any) -> AnyScheme:
        of_kernel = isinstance(data, dict) and ("variant" in data or "workgroups" in data)
        return KernelScheme.model_validate(data) if of_kernel else self.iree.parse(data)

    def refusal(self, signature: Signature) -> str | None:
        return None if signature.kernel else self.iree.refusal(signature)

    def schemes(self, signature: Signature, simulated: bool = False) -> Sequence[AnyScheme]:
        if kernel := signature.kernel:
            best = ranking.ranked(kernel, self.processor)[:_SEARCHED]
            return [*best, *ranking.with_options(kernel, self.processor)]
        return self.iree.schemes(signature)

    def shortlist(self, signature: Signature) -> Sequence[AnyScheme]:
        if signature.kernel:
            return ranking.unlike_favourites(signature.kernel, self.processor)
        return self.iree.shortlist(signature)

    def violation(self, signature: Signature, scheme: AnyScheme) -> str | None:
        if signature.kernel and isinstance(scheme, KernelScheme):
            return ranking.violation(signature.kernel, scheme, self.processor)
        if signature.kernel or isinstance(scheme, KernelScheme):
            return "a generated kernel's scheme has a variant and workgroups, and no other has"
        return self.iree.violation(signature, scheme)

    def baseline(self, signature: Signature) -> AnyScheme:
        """IREE has no default for a kernel, so the cost model's favourite is that."""
        if signature.kernel:
            return ranking.ranked(signature.kernel, self.processor)[0]
        return self.iree.baseline(signature)

    def least_predicted_gain(self, signature: Signature) -> float:
        return 0 if signature.kernel else self.iree.least_predicted_gain(signature)

    def usage(self, signature: Signature, scheme: AnyScheme) -> dict[str, int]:
        return {}

    def caveat(self, signature: Signature, scheme: AnyScheme) -> str | None:
        return None

    def least_cycles(self, signature: Signature) -> Terms:
        if signature.kernel:
            return ranking.least_cycles(signature.kernel, self.processor)
        return self.iree.least_cycles(signature)

    def counts(self, signature: Signature, scheme: AnyScheme) -> tuple[float, ...]:
        if isinstance(scheme, KernelScheme):
            assert signature.kernel
            return features.counts(signature.kernel, scheme, self.processor)
        return self.iree.counts(signature, scheme)

    def cycles(self, signature: Signature, scheme: AnyScheme) -> Terms:
        if isinstance(scheme, KernelScheme):
            assert signature.kernel
            return ranking.cycles(signature.kernel, scheme, self.processor)
        return self.iree.cycles(signature, scheme)

    def features(self, signature: Signature, scheme: AnyScheme) -> list[float]:
        if isinstance(scheme, KernelScheme):
            assert signature.kernel
            return features.features(signature.kernel, scheme, self.processor)
        return self.iree.features(signature, scheme)
