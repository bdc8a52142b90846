"""Support vector regression, kept as plain numbers so that a fit can be shipped."""

import importlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .values import Record

Floats = NDArray[np.float64]


class Regression(Record):
    mean: tuple[float, ...]
    scale: tuple[float, ...]
    vectors: tuple[tuple[float, ...], ...]
    weights: tuple[float, ...]
    bias: float
    gamma: float | None = None
    """The width of the Gaussian kernel. A linear fit has none, and one vector."""

    @cached_property
    def _vectors(self) -> Floats:
        return np.array(self.vectors, np.float64).reshape(-1, len(self.mean))

    def predict(self, features: Sequence[Sequence[float]]) -> Floats:
        points = (np.array(features, np.float64) - self.mean) / self.scale
        kernel = points @ self._vectors.T
        if self.gamma is not None:
            squares = (points**2).sum(axis=1)[:, None] + (self._vectors**2).sum(axis=1)
            kernel = np.exp(-self.gamma * (squares - 2 * kernel))
        return kernel @ np.array(self.weights) + self.bias


def fit(
    features: Sequence[Sequence[float]], values: Sequence[float], linear: bool = False
) -> Regression:
    """Fits logarithms of run times, in which an error of 0.03 is noise."""
    svm: Any = importlib.import_module("sklearn.svm")  # Takes a second, so only when needed.
    table = np.array(features, np.float64)
    mean, scale = table.mean(axis=0), np.maximum(table.std(axis=0), 0.1)
    gamma = None if linear else 0.7 / len(mean)
    options = (
        {"kernel": "linear", "C": 0.05, "epsilon": 0.01}
        if linear
        else {"gamma": gamma, "C": 1, "epsilon": 0.03}
    )
    model = svm.SVR(**options).fit((table - mean) / scale, values)
    return Regression(
        mean=mean.round(5).tolist(),
        scale=scale.round(5).tolist(),
        vectors=model.coef_.tolist() if linear else model.support_vectors_.round(3).tolist(),
        weights=(1.0,) if linear else model.dual_coef_[0].round(4).tolist(),
        bias=float(model.intercept_[0]),
        gamma=gamma,
    )
