"""Which schemes one search tries next."""

from collections.abc import Iterable
from functools import cached_property
from math import log
from typing import TYPE_CHECKING

from ...models.signature import Signature
from ...models.values import Json
from ...models.work import Candidate
from .trials import Trials

if TYPE_CHECKING:
    from .sampler import Sampler

_SIMILAR_SEEDS = 2


class Suggestions:
    """Offers the default, then winners of this and of similar signatures, then the sampler's."""

    def __init__(self, trials: Trials) -> None:
        self._trials, self._context = trials, trials.context
        self._told: set[str] = set()
        self.open: dict[str, Candidate] = {}
        """By trial id, the candidates that are being measured."""

    def take(self, count: int) -> list[Candidate]:
        """Returns up to `count` candidates that were never tried, and counts them as open."""
        self._tell_sampler()
        trials = self._trials
        tried = {trial.id for trial in trials.trials} | set(self.open)
        default = [] if self._context.target.space.needs_scheme else [None]
        known = map(trials.candidate, [*default, *self._seeds])
        candidates = list({c.trial: c for c in known if c.trial not in tried}.values())[:count]
        self._skip(candidates)
        while len(candidates) < count and not self._sampler.exhausted:
            candidates.append(trials.candidate(self._sampler.ask().to_json()))
        self.open |= {candidate.trial: candidate for candidate in candidates}
        return candidates

    def close(self, candidates: Iterable[Candidate]) -> None:
        """Notes that they have ended. Those with no stored trial may be offered again."""
        stored = {trial.id for trial in self._trials.trials}
        for candidate in candidates:
            self.open.pop(candidate.trial, None)
            if candidate.trial not in stored and (scheme := self._trials.parse(candidate.scheme)):
                self._sampler.withdraw(scheme)

    def all_tried(self) -> bool:
        self._tell_sampler()
        return self._sampler.exhausted

    @cached_property
    def _sampler(self) -> "Sampler":
        from .sampler import Sampler  # Optuna is slow to import, and only a search needs it.

        context, signature = self._context, self._trials.signature
        schemes = context.target.space.schemes(signature, simulated=context.source == "simulated")
        cycles = context.advisor.model_for(signature).cycles(signature, schemes)
        sampler = Sampler(signature, schemes, cycles, context.seed)
        if signature.kernel:
            # Its default is one of these schemes, and is tried as the default.
            sampler.tell(context.target.space.baseline(signature), 1)
        return sampler

    @cached_property
    def _seeds(self) -> list[Json]:
        studies, platform = self._context.store.studies, self._context.target.platform
        signature, own = self._trials.signature, self._trials.study
        similar = sorted(
            (s for s in studies.similar(platform, signature, 200) if s.id != own.id),
            key=lambda study: _distance(signature, study.signature),
        )
        known = [own, *studies.elsewhere(platform, signature)[:1], *similar[:_SIMILAR_SEEDS]]
        schemes = [self._trials.parse(study.scheme) for study in known]
        trusted = self._sampler.offers if self._context.source == "simulated" else bool
        return [scheme.to_json() for scheme in schemes if scheme and trusted(scheme)]

    def _tell_sampler(self) -> None:
        trials = self._trials
        by_binary = {trial.binary: trial.speedup for trial in trials.trials if trial.speedup}
        for trial in trials.trials:
            if trial.id not in self._told and (scheme := trials.parse(trial.scheme)):
                twin = by_binary.get(trial.binary, 1) if trial.status == "duplicate" else None
                self._sampler.tell(scheme, trials.merit(trial) if trials.may_win(trial) else twin)
            self._told.add(trial.id)
        self._skip(self.open.values())

    def _skip(self, candidates: Iterable[Candidate]) -> None:
        for candidate in candidates:
            if scheme := self._trials.parse(candidate.scheme):
                self._sampler.skip(scheme)


def _distance(signature: Signature, other: Json) -> float:
    """Sums the logarithms of the loop sizes' ratios. Infinite if maps or types differ."""
    ours = [(list(x.map), x.type) for x in signature.operands]
    if ours != [(x["map"], x["type"]) for x in other["operands"]]:
        return float("inf")
    pairs = zip(signature.sizes, other["loops"], strict=False)
    return sum(abs(log(size / loop["size"])) for size, loop in pairs)
