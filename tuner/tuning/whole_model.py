"""Asks a runner to build, check and time whole models."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...models.dispatch import Dispatch
from ...models.tiles import Pick
from ...models.values import digest
from ...models.work import Build, ModelWork, Outcome
from ..search.runner import Runner
from ..variants.recipes import Recipe

Picks = dict[str, Pick]
"""By signature key."""

_FINAL_LOADS = 6
_LEAST_FINAL_LOADS = 4
_SECONDS_A_LOAD = 0.5
_RETAKES = 5
# Builds compile side by side.
_SECOND_BUILD_SHARE = 0.2


def build_of(recipe: Recipe, picks: Mapping[str, Pick]) -> Build:
    schemes = {key: pick.scheme for key, pick in picks.items() if pick.scheme}
    return Build(trial=digest(recipe, schemes), recipe=recipe, schemes=schemes)


def quantizes(dispatches: Sequence[Dispatch]) -> bool:
    """Rounding floats to bytes turns a change in the last bit into a visible one."""
    counts = [d.signature.op_counts for d in dispatches if d.signature]
    narrow = (set(c.get(op, ())) for c in counts for op in ("arith.fptosi", "arith.fptoui"))
    return any(types & {"i8", "i16"} for types in narrow)


@dataclass
class ModelJudge:
    runner: Runner
    template: ModelWork
    baseline_s: float = 0.05
    """One run of the untuned model, as last measured."""
    build_s: float = 0
    """Building and checking one candidate, as last measured."""

    def glance(self, build: Build) -> Outcome:
        """A quick timing, good enough to tell recipes apart."""
        start = time.monotonic()
        [outcome] = self._run([build], loads=1, rounds=max(2, self._rounds()), profile=False)
        self.build_s = time.monotonic() - start
        self.baseline_s = outcome.timing.baseline_seconds if outcome.timing else self.baseline_s
        return outcome

    def compare(self, builds: Sequence[Build]) -> list[Outcome]:
        """Timings with intervals, and where each build spends its time."""
        return self._run(builds, self._loads(), self._rounds(), profile=True)

    def seconds_to_compare(self, builds: int) -> float:
        timing = self._loads() * (1 + self._rounds()) * 2 * self.baseline_s
        return self.build_s * (1 + _SECOND_BUILD_SHARE * (builds - 1)) + builds * timing

    def _loads(self) -> int:
        return _FINAL_LOADS if self.baseline_s < _SECONDS_A_LOAD else _LEAST_FINAL_LOADS

    def _rounds(self) -> int:
        return max(1, min(20, round(_SECONDS_A_LOAD / 2 / self.baseline_s)))

    def _run(
        self, builds: Sequence[Build], loads: int, rounds: int, profile: bool
    ) -> list[Outcome]:
        distinct = tuple({build.trial: build for build in builds}.values())
        options = {"candidates": distinct, "loads": loads, "rounds": rounds, "profile": profile}
        outcomes: dict[str, Outcome] = {}
        for _ in range(_RETAKES):
            outcomes = {
                o.trial: o for o in self.runner.run(self.template.model_copy(update=options))
            }
            if all(outcome.status != "disturbed" for outcome in outcomes.values()):
                break
        return [outcomes[build.trial] for build in builds]
