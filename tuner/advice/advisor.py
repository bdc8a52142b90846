"""Picks schemes without timing anything: the stored best, else the cost model's."""

from pydantic import ValidationError

from ...db.store import Store
from ...models.cost import CostModel, Mode
from ...models.dispatch import Dispatch
from ...models.platform import Platform
from ...models.scheme import Scheme
from ...models.signature import Signature
from ...models.tiles import Pick
from ...models.values import Json
from ..targets.target import Target, hazard_of
from .learning import Learner

# A winner from another platform is passed over if it looks this much worse than our own pick.
_HINT_SLACK = 1.1
# The regression ignores errors of 3%, in each of the two schemes that it compares.
_LEAST_LEARNED_GAIN = 1.06
_UNTUNED_ITERATIONS_A_SECOND = 1e9


class Advisor:
    def __init__(self, target: Target, store: Store | None, mode: Mode = "auto") -> None:
        self.target, self._space, self._store = target, target.space, store
        self._mode: Mode = mode
        self._of_kernels, self._of_others = (Learner(target, store, mode, x) for x in (True, False))

    @property
    def kernel_model(self) -> CostModel:
        return self._of_kernels.model

    def model_for(self, signature: Signature) -> CostModel:
        return (self._of_kernels if signature.kernel else self._of_others).model

    def start_unlearned(self) -> None:
        """Uses the shipped constants until `learn` is called."""
        for learner in (self._of_kernels, self._of_others):
            learner.start_unlearned()

    def learn(self) -> None:
        for learner in (self._of_kernels, self._of_others):
            learner.learn()

    @property
    def note(self) -> str | None:
        if self._mode == "svrcyc" and self._of_others.model.mode != "svrcyc":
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
        if (best := self._favourite(signature, default)) is None:
            return Pick(reason="only a measurement can tell whether a scheme beats the default")
        cycles, reason = self._cycles(signature, best), None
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

    def _favourite(self, signature: Signature, default: Json | None) -> Scheme | None:
        """A kernel's default is the favourite of `scyc`, and stays unless another clearly wins."""
        model = self.model_for(signature)
        if signature.kernel and model.mode == "scyc":
            return self.parse(signature, default) or self._space.baseline(signature)
        best = next(iter(model.rank(signature, self._space.shortlist(signature))), None)
        if best and signature.kernel and model.mode == "svrcyc":
            own, usual = model.cycles(signature, [best, self._space.baseline(signature)])
            return best if usual > _LEAST_LEARNED_GAIN * own else self._space.baseline(signature)
        return best

    def _default(self, signature: Signature, known: Json | None) -> Scheme:
        try:
            scheme = self._space.parse(known)
        except ValidationError:
            return self._space.baseline(signature)
        fits = all(len(tiles) == len(signature.loops) for tiles in scheme.levels().values())
        return scheme if fits else self._space.baseline(signature)

    def _cycles(self, signature: Signature, scheme: Scheme) -> float:
        return self.model_for(signature).cycles(signature, [scheme])[0]

    def _hint(self, signature: Signature) -> tuple[Scheme, Platform] | None:
        studies = (
            self._store.studies.elsewhere(self.target.platform, signature) if self._store else []
        )
        for study in studies:
            scheme = self.parse(signature, study.scheme)
            if scheme and not hazard_of(self.target, signature, scheme):
                return scheme, Platform.model_validate(study.platform)
        return None
