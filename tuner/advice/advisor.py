"""Picks schemes without timing anything: the stored best, else the cost model's."""

from statistics import median

from pydantic import ValidationError

from ...db.store import Store
from ...db.tables import Study
from ...models.cost import CostModel, Mode, Sweep, cost_model
from ...models.dispatch import Dispatch
from ...models.platform import Platform
from ...models.scheme import Scheme
from ...models.signature import Signature
from ...models.tiles import Pick
from ...models.values import Json
from ..targets.registry import target_for
from ..targets.target import Target, hazard_of

_LEAST_TRIALS = 4
_MOST_STUDIES = 48
_MOST_SCHEMES = 48
# A winner from another platform is passed over if it looks this much worse than our own pick.
_HINT_SLACK = 1.1
_UNTUNED_ITERATIONS_A_SECOND = 1e9


class Advisor:
    def __init__(self, target: Target, store: Store | None, mode: Mode = "auto") -> None:
        self.target, self._space, self._store = target, target.space, store
        self._mode: Mode = mode
        self._model: CostModel | None = None
        self._fitted_to: list[tuple[str, float]] = []

    @property
    def model(self) -> CostModel:
        return self._model or self.learn()

    def start_unlearned(self) -> None:
        """Uses the shipped constants until `learn` is called."""
        self._model = cost_model(self._space, self._mode, [])

    def learn(self) -> CostModel:
        """Fits the model to the store, unless that holds nothing new."""
        store = self._store if self._mode in ("auto", "svrcyc") else None
        name = self.target.platform.target
        studies = store.studies.richest(name, _LEAST_TRIALS, _MOST_STUDIES) if store else []
        versions = [(study.id, study.updated) for study in studies]
        if self._model is None or versions != self._fitted_to:
            sweeps = [sweep_of(store, study) for study in studies if store]
            usable = [
                sweep
                for sweep in sweeps
                if len(sweep.schemes) >= _LEAST_TRIALS and not sweep.signature.kernel
            ]
            self._model, self._fitted_to = cost_model(self._space, self._mode, usable), versions
        return self._model

    @property
    def note(self) -> str | None:
        if self._mode == "svrcyc" and self.model.mode != "svrcyc":
            return f"svrcyc has no {self.target.platform.target} measurements yet; using scyc"
        return None

    def pick(self, dispatch: Dispatch) -> Pick:
        signature = dispatch.signature
        reason = dispatch.reason or (self._space.refusal(signature) if signature else None)
        if signature is None or reason:
            return Pick(reason=reason)
        stored = self._store.studies.pick(self.target.platform, signature) if self._store else None
        stored = None if stored and self.is_hazardous(signature, stored.scheme) else stored
        return self.with_caveat(
            signature, stored or self.predict(signature, dispatch.default_scheme)
        )

    def is_hazardous(self, signature: Signature, data: Json | None) -> bool:
        """Returns whether the scheme may give wrong results, so that only a user may choose it."""
        scheme = self.parse(signature, data) if data else None
        return bool(scheme and hazard_of(self.target, signature, scheme))

    def with_caveat(self, signature: Signature, pick: Pick) -> Pick:
        if (
            pick.reason
            or pick.source == "measured"
            or not (scheme := self.parse(signature, pick.scheme))
        ):
            return pick
        return pick.model_copy(update={"reason": self._space.caveat(signature, scheme)})

    def predict(self, signature: Signature, default: Json | None) -> Pick:
        ranked = self.model.rank(signature, self._space.shortlist(signature))
        if not ranked:
            return Pick(reason="only a measurement can tell whether a scheme beats the default")
        best, cycles, reason = ranked[0], self._cycles(signature, ranked[0]), None
        if (hint := self._hint(signature)) and self._cycles(
            signature, hint[0]
        ) < _HINT_SLACK * cycles:
            best, here = hint[0], hint[1].key == self.target.platform.key
            reason = "it won with another version of the kernel" if here else f"it won on {hint[1]}"
            cycles = self._cycles(signature, best)
        if self._space.needs_scheme:
            return Pick(
                scheme=best.to_json(), source="predicted", cycles=round(cycles), reason=reason
            )
        gain = self._cycles(signature, self._default(signature, default)) / cycles
        if gain < self._space.least_predicted_gain(signature) and not reason:
            return Pick(reason="the cost model is not confident of a gain")
        return Pick(
            scheme=best.to_json(), source="predicted", speedup=round(gain, 3), reason=reason
        )

    def seconds(self, dispatch: Dispatch, pick: Pick) -> float:
        """Returns the predicted time of all calls."""
        signature = dispatch.signature
        if signature is None:
            return 0
        if self._space.refusal(signature):
            return dispatch.calls * signature.iterations / _UNTUNED_ITERATIONS_A_SECOND
        scheme = self.parse(signature, pick.scheme) or self._default(
            signature, dispatch.default_scheme
        )
        return dispatch.calls * self._cycles(signature, scheme) / self._space.cycles_a_second

    def parse(self, signature: Signature, data: Json | None) -> Scheme | None:
        """Returns None unless it is a legal scheme for this signature."""
        try:
            scheme = self._space.parse(data)
        except ValidationError:
            return None
        return None if self._space.violation(signature, scheme) else scheme

    def _default(self, signature: Signature, known: Json | None) -> Scheme:
        try:
            scheme = self._space.parse(known)
        except ValidationError:
            return self._space.baseline(signature)
        fits = all(len(tiles) == len(signature.loops) for tiles in scheme.levels().values())
        return scheme if fits else self._space.baseline(signature)

    def _cycles(self, signature: Signature, scheme: Scheme) -> float:
        return self.model.cycles(signature, [scheme])[0]

    def _hint(self, signature: Signature) -> tuple[Scheme, Platform] | None:
        studies = (
            self._store.studies.elsewhere(self.target.platform, signature) if self._store else []
        )
        for study in studies:
            scheme = self.parse(signature, study.scheme)
            if scheme and not hazard_of(self.target, signature, scheme):
                return scheme, Platform.model_validate(study.platform)
        return None


def sweep_of(store: Store, study: Study) -> Sweep:
    """Returns a study's measured schemes, with times in cycles or as shares of the baseline's."""
    space = target_for(Platform.model_validate(study.platform)).space
    shares: dict[Scheme, list[float]] = {}
    for trial in store.studies.trials(study.id):
        time = trial.cycles or (trial.speedup and 1 / trial.speedup)
        if trial.status == "ok" and trial.source == "measured" and trial.scheme and time:
            scheme = space.parse(trial.scheme)
            shares.setdefault(scheme, []).append(time)
    schemes = list(shares)[:: 1 + len(shares) // _MOST_SCHEMES]
    signature = Signature.model_validate(study.signature)
    return Sweep(space, signature, schemes, [median(shares[scheme]) for scheme in schemes])
