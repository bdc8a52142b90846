"""Fits a cost model to the store's trials."""

from statistics import median

from ...db.store import Store
from ...db.tables import Study
from ...models.cost import CostModel, Mode, Sweep, cost_model
from ...models.platform import Platform
from ...models.scheme import Scheme
from ...models.signature import Signature
from ..targets.registry import target_for
from ..targets.target import Target

_LEAST_TRIALS = 4
_MOST_STUDIES, _MOST_KERNEL_STUDIES = 48, 128
_MOST_SCHEMES = 48


class Learner:
    """Kernels learn from their own platform alone, and other dispatches from their whole target."""

    def __init__(self, target: Target, store: Store | None, mode: Mode, of_kernels: bool) -> None:
        self._target, self._of_kernels = target, of_kernels
        self._store = store if mode in ("auto", "svrcyc") else None
        self._mode: Mode = mode
        self._model: CostModel | None = None
        self._fitted_to: list[tuple[str, float]] = []

    @property
    def model(self) -> CostModel:
        return self._model or self.learn()

    def start_unlearned(self) -> None:
        self._model = cost_model(self._target.space, self._mode, [], self._of_kernels)

    def learn(self) -> CostModel:
        """Fits anew, unless the store holds nothing new."""
        studies = self._studies(self._store) if self._store else []
        versions = [(study.id, study.updated) for study in studies]
        if self._model is None or versions != self._fitted_to:
            sweeps = (sweep_of(self._store, study) for study in studies if self._store)
            usable = [sweep for sweep in sweeps if len(sweep.schemes) >= _LEAST_TRIALS]
            self._model = cost_model(self._target.space, self._mode, usable, self._of_kernels)
            self._fitted_to = versions
        return self._model

    def _studies(self, store: Store) -> list[Study]:
        platform = self._target.platform
        if self._of_kernels:
            return store.studies.richest_kernels(platform, _LEAST_TRIALS, _MOST_KERNEL_STUDIES)
        found = store.studies.richest(platform.target, _LEAST_TRIALS, _MOST_STUDIES)
        return [study for study in found if "kernel" not in study.signature]


def sweep_of(store: Store, study: Study) -> Sweep:
    """Returns a study's measured schemes, with times in cycles or as shares of the baseline's."""
    space = target_for(Platform.model_validate(study.platform)).space
    signature = Signature.model_validate(study.signature)
    shares: dict[Scheme, list[float]] = {}
    if signature.kernel and study.default_scheme:
        shares[space.parse(study.default_scheme)] = [1]
    for trial in store.studies.trials(study.id):
        time = trial.cycles or (trial.speedup and 1 / trial.speedup)
        if trial.status == "ok" and trial.source == "measured" and trial.scheme and time:
            shares.setdefault(space.parse(trial.scheme), []).append(time)
    schemes = list(shares)[:: 1 + len(shares) // _MOST_SCHEMES]
    return Sweep(space, signature, schemes, [median(shares[scheme]) for scheme in schemes])
