"""Myrtle's three cost models, over any target's space."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import log
from statistics import fmean, median
from typing import Any, Literal, Protocol

import numpy as np

from . import regression
from .regression import Regression
from .scheme import Scheme
from .signature import Signature
from .space import Space

Mode = Literal["auto", "sflt", "scyc", "svrcyc"]
_FOLDS = 3
_KERNEL_MARGIN = 0.02
"""A fit does worse on kinds of layer that it has not met, so a narrow lead over `scyc` is none."""


@dataclass(frozen=True)
class Sweep:
    """The measured schemes of one dispatch on one platform. Times may have any one unit."""

    space: Space[Any]
    signature: Signature
    schemes: Sequence[Scheme]
    times: Sequence[float]


class CostModel(Protocol):
    @property
    def mode(self) -> Mode: ...

    def cycles(self, signature: Signature, schemes: Sequence[Scheme]) -> list[float]:
        """Predicted, one figure a scheme."""
        ...

    def rank(self, signature: Signature, schemes: Sequence[Scheme]) -> list[Scheme]:
        """The same schemes, the most promising first."""
        ...


@dataclass(frozen=True)
class Analytic:
    """`scyc`: the sum of the space's terms."""

    space: Space[Any]

    @property
    def mode(self) -> Mode:
        return "scyc"

    def cycles(self, signature: Signature, schemes: Sequence[Scheme]) -> list[float]:
        return [sum(self.space.cycles(signature, scheme).values()) for scheme in schemes]

    def rank(self, signature: Signature, schemes: Sequence[Scheme]) -> list[Scheme]:
        return [schemes[int(i)] for i in np.argsort(self.cycles(signature, schemes), kind="stable")]


class Filter(Analytic):
    """`sflt`: each count in turn keeps the better third, ties included."""

    @property
    def mode(self) -> Mode:
        return "sflt"

    def rank(self, signature: Signature, schemes: Sequence[Scheme]) -> list[Scheme]:
        kept = [(self.space.counts(signature, scheme), scheme) for scheme in schemes]
        dropped: list[Scheme] = []
        for stage in range(len(kept[0][0]) if kept else 0):
            kept.sort(key=lambda pair: pair[0][stage])
            limit = kept[(len(kept) - 1) // 3][0][stage]
            dropped = [scheme for counts, scheme in kept if counts[stage] > limit] + dropped
            kept = [(counts, scheme) for counts, scheme in kept if counts[stage] <= limit]
        return [scheme for _, scheme in kept] + dropped


@dataclass(frozen=True)
class Learned(Analytic):
    """`svrcyc`: regressions on measurements, each correcting what is left by those before it."""

    corrections: tuple[Regression, ...] = ()

    @property
    def mode(self) -> Mode:
        return "svrcyc"

    def cycles(self, signature: Signature, schemes: Sequence[Scheme]) -> list[float]:
        cycles = np.array(super().cycles(signature, schemes))
        features = [self.space.features(signature, scheme) for scheme in schemes]
        for correction in self.corrections if schemes else ():
            cycles *= np.exp(correction.predict(features))
        return cycles.tolist()


def fit_correction(
    sweeps: Sequence[Sweep], known: tuple[Regression, ...] = (), linear: bool = False
) -> Regression:
    """Only ratios within a sweep are comparable, so each sweep's own level is taken out."""
    features: list[list[float]] = []
    errors: list[float] = []
    for sweep in sweeps:
        predicted = Learned(sweep.space, known).cycles(sweep.signature, sweep.schemes)
        logs = [log(time / cycles) for time, cycles in zip(sweep.times, predicted, strict=True)]
        level = median(logs)
        errors += [error - level for error in logs]
        features += [sweep.space.features(sweep.signature, scheme) for scheme in sweep.schemes]
    return regression.fit(features, errors, linear)


def regret(model: CostModel, sweep: Sweep) -> float:
    """How much slower the model's pick is than the best measured scheme."""
    pick = model.rank(sweep.signature, sweep.schemes)[0]
    return sweep.times[list(sweep.schemes).index(pick)] / min(sweep.times) - 1


def cost_model(
    space: Space[Any], mode: Mode, sweeps: Sequence[Sweep], of_kernels: bool = False
) -> CostModel:
    """With nothing to learn from, `svrcyc` gives `scyc`; the model's `mode` tells.

    A model serves either generated kernels or all else. Nothing fitted is shipped for kernels.
    """
    shipped = (space.shipped_correction,) if space.shipped_correction and not of_kernels else ()
    if mode == "auto":
        sweeps = sweeps if len(sweeps) >= 2 * _FOLDS else ()
        margin = _KERNEL_MARGIN if of_kernels else 0
        mode = _validated(sweeps, shipped, margin) if sweeps else space.validated_mode
    if mode == "sflt":
        return Filter(space)
    corrections = (
        (*shipped, fit_correction(sweeps, shipped)) if sweeps and mode == "svrcyc" else shipped
    )
    return Learned(space, corrections) if corrections and mode == "svrcyc" else Analytic(space)


def _validated(sweeps: Sequence[Sweep], shipped: tuple[Regression, ...], margin: float) -> Mode:
    """The mode with the least regret on dispatches left out of its fit. `scyc` gets the margin."""
    regrets: dict[Mode, list[float]] = {"scyc": [], "svrcyc": [], "sflt": []}
    for fold in range(_FOLDS):
        others = [sweep for i, sweep in enumerate(sweeps) if i % _FOLDS != fold]
        corrections = (*shipped, fit_correction(others, shipped))
        for sweep in sweeps[fold::_FOLDS]:
            space = sweep.space
            for model in (Analytic(space), Learned(space, corrections), Filter(space)):
                regrets[model.mode].append(log(1 + regret(model, sweep)))
    return min(regrets, key=lambda mode: fmean(regrets[mode]) - margin * (mode == "scyc"))
