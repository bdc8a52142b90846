"""Has a runner build, check and time whole models, with no more runs than a question needs."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...compiler.iree.recipes.steps import KERNELS, Recipe
from ...models.dispatch import Dispatch
from ...models.runtime_options import RuntimeOptions
from ...models.tiles import Pick
from ...models.typical import Case
from ...models.values import digest
from ...models.work import Build, ModelWork, Outcome
from ..search.runner import Runner

Picks = dict[str, Pick]
"""By signature key."""

_LOADS = 6
_LOADS_OF_A_SLOW_MODEL = 4
_SECONDS_A_LOAD = 0.5
_MOST_ROUNDS = 20
_RETAKES = 5
# Starting the timing process, and loading modules into it.
_OVERHEAD_S = 1.5
_RUNS_A_PROFILE = 5


def build_of(
    recipe: Recipe, picks: Mapping[str, Pick], runtime: RuntimeOptions | None = None
) -> Build:
    schemes = {key: pick.scheme for key, pick in picks.items() if pick.scheme}
    trial = digest(recipe, schemes, runtime and runtime.to_json())
    return Build(trial=trial, recipe=recipe, schemes=schemes, runtime=runtime)


def quantizes(dispatches: Sequence[Dispatch]) -> bool:
    """Returns whether the model rounds floats to bytes, which makes a last bit's change visible."""
    counts = [d.signature.op_counts for d in dispatches if d.signature]
    narrow = (set(c.get(op, ())) for c in counts for op in ("arith.fptosi", "arith.fptoui"))
    kernels = (d.signature.kernel for d in dispatches if d.signature)
    rounded = any(kernel and kernel.rounds_inputs for kernel in kernels)
    return rounded or any(types & {"i8", "i16"} for types in narrow)


@dataclass
class ModelTimer:
    """Every method checks its builds against the untuned one, and returns an outcome for each.

    The untuned build can be twenty times slower than a tuned one. So builds are timed against a
    close `baseline` where there is one, and against the untuned build only without one.
    """

    runner: Runner
    template: ModelWork
    untuned_s: float = 0.05
    """One run of the untuned model, as last measured."""
    tuned_s: float = 0.05
    """One run of the fastest build so far."""
    build_s: float = 0
    """Building and checking one new build, as last measured."""
    inputs_at: Callable[[Case], dict[int, str]] = lambda case: {}
    """Valid inputs at other sizes. Those that it leaves out are seeded."""
    is_right: Callable[[Build], bool] = lambda build: False
    """Asks an outside reference about kernels whose outputs are not the untuned build's."""

    @property
    def untuned(self) -> Build:
        return self.template.untuned or build_of((), {})

    def use_as_untuned(self, recipe: Recipe) -> None:
        self.template = self.template.model_copy(update={"untuned": build_of(recipe, {})})

    def time_untuned(self, most_seconds: float) -> Outcome:
        [outcome] = self._run([self.untuned], loads=1, rounds=1, most_seconds=most_seconds)
        self.untuned_s = outcome.timing.baseline_seconds if outcome.timing else self.untuned_s
        return outcome

    def time_once(self, build: Build, baseline: Build | None = None) -> Outcome:
        """Times one load, which gives no interval but is enough to tell recipes apart."""
        start = time.monotonic()
        rounds = max(2, self._rounds(self.tuned_s if baseline else self.untuned_s))
        [outcome] = self._run([build], baseline=baseline, loads=1, rounds=rounds)
        self.build_s = time.monotonic() - start
        if (timing := outcome.timing) and baseline is None:
            self.untuned_s = timing.baseline_seconds
        if timing:
            self.tuned_s = min(timing.seconds, timing.baseline_seconds)
        return outcome

    def compare(self, builds: Sequence[Build], baseline: Build | None = None) -> list[Outcome]:
        """Times several loads in both orders, which gives each speed-up an interval."""
        seconds = self.tuned_s if baseline else self.untuned_s
        loads, rounds = self._loads(seconds), self._rounds(seconds)
        return self._run(builds, baseline=baseline, loads=loads, rounds=rounds)

    def check(self, builds: Sequence[Build], profile: bool = False) -> list[Outcome]:
        """Times nothing. With `profile`, it tells where each build spends its time."""
        return self._run(builds, loads=self._profiles(), rounds=0, profile=profile)

    def at_size(
        self,
        build: Build,
        case: Case,
        growth: float,
        loads: int | None = None,
        baseline: Build | None = None,
    ) -> Outcome:
        """Checks and times a build at sizes where a run takes about `growth` times as long.

        By default it takes as many loads as `compare`. With none, it only checks.
        """
        seconds = (self.tuned_s if baseline else self.untuned_s) * growth
        loads = self._loads(seconds) if loads is None else loads
        timed = {"loads": max(loads, 1), "rounds": self._rounds(seconds) * bool(loads)}
        [outcome] = self._run([build], baseline=baseline, sizes=case, **timed)
        return outcome

    def seconds_to_check(self) -> float:
        """Estimates `check` with profiles, for the builds of a recipe with and without schemes."""
        runs = self._profiles() * _RUNS_A_PROFILE * (self.tuned_s + self.untuned_s)
        return self.build_s + runs

    def seconds_to_compare(self, builds: int, against_untuned: bool = False) -> float:
        """Estimates `compare`, for builds that are compiled already."""
        other = self.untuned_s if against_untuned else self.tuned_s
        runs = self._loads(other) * (1 + self._rounds(other))
        return _OVERHEAD_S + self.untuned_s + builds * runs * (other + self.tuned_s)

    def _profiles(self) -> int:
        return 3 if self.untuned_s < _SECONDS_A_LOAD else 1

    def _loads(self, run_s: float) -> int:
        return _LOADS if run_s < _SECONDS_A_LOAD else _LOADS_OF_A_SLOW_MODEL

    def _rounds(self, run_s: float) -> int:
        return max(1, min(_MOST_ROUNDS, round(_SECONDS_A_LOAD / 2 / run_s)))

    def _run(self, builds: Sequence[Build], **options: Any) -> list[Outcome]:
        """Once a recipe is vouched for, so are its other builds, until the last is checked."""
        if case := options.get("sizes"):
            options["inputs"] = self.inputs_at(case)
        outcomes = self._outcomes(builds, options)
        for build, outcome in zip(builds, outcomes, strict=True):
            vouched = self.template.vouched
            is_open = (
                vouched is not None and KERNELS in build.recipe and build.recipe not in vouched
            )
            if is_open and outcome.status == "wrong-output" and self.is_right(build):
                more = (*(vouched or ()), build.recipe)
                self.template = self.template.model_copy(update={"vouched": more})
                return self._run(builds, **options)
        return outcomes

    def _outcomes(self, builds: Sequence[Build], options: dict[str, Any]) -> list[Outcome]:
        distinct = tuple({build.trial: build for build in builds}.values())
        work = self.template.model_copy(update={"candidates": distinct, **options})
        outcomes: dict[str, Outcome] = {}
        for _ in range(_RETAKES):
            outcomes = {outcome.trial: outcome for outcome in self.runner.run(work)}
            if all(outcome.status != "disturbed" for outcome in outcomes.values()):
                break
        return [outcomes[build.trial] for build in builds]
