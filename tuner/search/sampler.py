"""Chooses which schemes of one dispatch to try next.

The cost model's ranking opens. After that, two samplers take turns: the ranking as the
measurements so far correct it, and Optuna's TPE, which owes nothing to the model and so finds
what the model has wrong.
"""

from collections.abc import Sequence
from math import log

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, FloatDistribution

from ...models.regression import Floats
from ...models.scheme import Scheme
from ...models.signature import Signature

_OPENING = 8
_TPE_EVERY = 4
# A failed candidate counts as this many times slower than the worst that ran.
_FAILURE_PENALTY = 1.5
# The model's errors, as a Gaussian process over log time: their size, the noise of a timing, and
# over how many doublings of a tile they stay alike.
_MODEL_ERROR, _NOISE, _REACH = 0.2, 0.04, 3.0
_OPTIMISM = 1.0
_POOL = 600

optuna.logging.set_verbosity(optuna.logging.WARNING)


class Sampler:
    def __init__(
        self, signature: Signature, schemes: Sequence[Scheme], cycles: Sequence[float], seed: int
    ) -> None:
        """`cycles` holds the cost model's prediction for each scheme."""
        order = np.argsort(cycles, kind="stable")
        self._signature = signature
        self._schemes = [schemes[int(i)] for i in order]
        self._positions = {scheme: i for i, scheme in enumerate(self._schemes)}
        self._predicted = np.log(np.array(cycles, np.float64)[order])
        self._names, self._points = coordinates(signature, self._schemes)
        self._distributions: dict[str, BaseDistribution] = {
            name: FloatDistribution(column.min(), column.max())
            for name, column in zip(self._names, self._points.T, strict=True)
        }
        self._study = optuna.create_study(
            sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=_OPENING)
        )
        self._asked: dict[int, optuna.Trial | None] = {}
        self._values: dict[int, float] = {}

    @property
    def exhausted(self) -> bool:
        return len(self._asked) + len(self._values) >= len(self._schemes)

    def offers(self, scheme: Scheme) -> bool:
        return scheme in self._positions

    def ask(self) -> Scheme:
        """Returns a scheme that was neither asked for nor told of. `exhausted` must be false."""
        taken = [*self._values, *self._asked]
        trial = None
        if len(self._values) >= _OPENING and len(taken) % _TPE_EVERY == 0:
            trial = self._study.ask(self._distributions)
            wanted = np.array([trial.params[name] for name in self._names])
            # The nearest legal scheme, and of equally near ones that which the model likes.
            score = np.abs(self._points - wanted).sum(axis=1) + self._predicted
        else:
            score = self._optimistic_times(taken)
        score[taken] = np.inf
        position = int(np.argmin(score))
        self._asked[position] = trial
        return self._schemes[position]

    def tell(self, scheme: Scheme, speedup: float | None) -> None:
        """Records a result, also one from the store that was never asked for. None is a failure."""
        position = self._positions.get(scheme)
        if position is None or position in self._values:
            return
        worst = max(self._values.values(), default=0)
        value = -log(speedup) if speedup else min(worst, 2) + log(_FAILURE_PENALTY)
        self._values[position] = value
        if trial := self._asked.pop(position, None):
            self._study.tell(trial, value)
        else:
            knobs = dict(zip(self._names, self._points[position].tolist(), strict=True))
            self._study.add_trial(
                optuna.trial.create_trial(
                    params=knobs, distributions=self._distributions, value=value
                )
            )

    def skip(self, scheme: Scheme) -> None:
        """Keeps `ask` from offering a scheme that is being tried already."""
        position = self._positions.get(scheme)
        if position is not None and position not in self._values:
            self._asked.setdefault(position, None)

    def withdraw(self, scheme: Scheme) -> None:
        """Lets `ask` offer a scheme again, whose trial came to nothing."""
        if trial := self._asked.pop(self._positions.get(scheme, -1), None):
            self._study.tell(trial, state=optuna.trial.TrialState.FAIL)

    def _optimistic_times(self, taken: list[int]) -> Floats:
        """Returns predicted log times, corrected by nearby errors, less their uncertainty."""
        score = self._predicted.copy()
        if not taken:
            return score
        pool = slice(0, _POOL + len(taken))
        nearby = self._covariance(self._points[pool], self._points[taken])
        among = self._covariance(self._points[taken], self._points[taken])
        among += _NOISE**2 * np.eye(len(taken))
        explained = np.einsum("ij,ji->i", nearby, np.linalg.solve(among, nearby.T))
        score[pool] -= _OPTIMISM * np.sqrt(np.maximum(_MODEL_ERROR**2 - explained, 0))
        if told := len(self._values):
            errors = np.array(list(self._values.values())) - self._predicted[taken[:told]]
            errors = np.clip(errors - np.median(errors), -1, 0.5)
            score[pool] += nearby[:, :told] @ np.linalg.solve(among[:told, :told], errors)
        return score

    def _covariance(self, some: Floats, others: Floats) -> Floats:
        distances = np.abs(some[:, None, :] - others[None, :, :]) @ self._weights()
        return _MODEL_ERROR**2 * np.exp(-distances / _REACH)

    def _weights(self) -> Floats:
        """Returns each knob's weight in a distance. The outermost level's tiles matter less."""
        outermost = next(iter(self._schemes[0].levels()))
        several = len(self._schemes[0].levels()) > 1
        return np.array([0.2 if several and n.startswith(outermost) else 1.0 for n in self._names])


def coordinates(signature: Signature, schemes: Sequence[Scheme]) -> tuple[list[str], Floats]:
    """Returns a column for each knob that varies; a switch or an optional level is 0 or 1."""
    common = set[str].intersection(*(set(s.levels()) for s in schemes)) if schemes else set[str]()
    rows: list[dict[str, float]] = []
    for scheme in schemes:
        knobs = {k: v for k, v in scheme.knobs(signature).items() if k.partition(".")[0] in common}
        flags = [*(set(scheme.levels()) - common), *scheme.switches().values()]
        rows.append(knobs | dict.fromkeys(flags, 1.0))
    names = sorted({name for row in rows for name in row})
    table = np.array([[row.get(name, 0) for name in names] for row in rows], np.float64)
    varies = [i for i in range(len(names)) if np.ptp(table[:, i]) > 0]
    return [names[i] for i in varies], table.reshape(len(rows), len(names))[:, varies]
