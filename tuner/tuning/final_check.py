"""Builds the whole model with the picked schemes, and keeps those that are right and pay there."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from ...compiler.iree.recipes.steps import Recipe
from ...models.dispatch import Dispatch
from ...models.work import LEAST_GAIN, Build, Outcome, ProfiledRun
from .whole_model import ModelTimer, Picks, build_of

_RAN = ("ok", "unchecked")
# A profile that shows the schemes to gain this much in all needs no timing to confirm it.
_CLEAR_GAIN = 1.1
# With fewer seconds left than this many builds take, only the tuned model is built.
_BUILDS_FOR_A_PROFILE = 0.5


@dataclass
class Checked:
    """What the whole model showed about one recipe and its picks."""

    recipe: Recipe
    kept: Picks
    outcome: Outcome
    """Of the model with the kept schemes, against the untuned build."""
    pays: bool
    """Whether that is right, and faster beyond noise. If not, nothing of it may be used."""
    taken_back: dict[str, str] = field(default_factory=dict[str, str])
    """By signature key, why a scheme was not kept."""
    before: dict[str, float] = field(default_factory=dict[str, float])
    """Seconds by dispatch name, under the recipe with default tiles."""
    after: dict[str, float] = field(default_factory=dict[str, float])
    notes: list[str] = field(default_factory=list[str])
    profiled_run: ProfiledRun | None = None


def check(
    timer: ModelTimer,
    recipe: Recipe,
    dispatches: Sequence[Dispatch],
    picks: Picks,
    exact: Collection[str],
    seconds_left: Callable[[], float],
) -> Checked:
    """Takes back the schemes that break or slow the model, and times what is left.

    `exact` names the signatures whose schemes gave the default's output bit for bit.
    """
    schemes = _Schemes(timer, recipe, {k: p for k, p in picks.items() if p.scheme}, seconds_left)
    notes: list[str] = []
    before: dict[str, float] = {}
    if seconds_left() > _BUILDS_FOR_A_PROFILE * timer.build_s:
        plain, tuned = timer.check([build_of(recipe, {}), schemes.build()], profile=True)
        before = plain.profile
    else:
        [tuned] = timer.check([schemes.build()], profile=True)
    if tuned.status not in _RAN and schemes.kept:
        notes.append(f"with all schemes the model failed ({tuned.status}: {tuned.detail})")
        schemes.take_back_failing(exact)
        [tuned] = timer.check([schemes.build()], profile=True)
    if tuned.status in _RAN:
        schemes.take_back_losing(_suspects(dispatches, schemes.kept, before, tuned.profile))

    [outcome] = timer.compare([schemes.build()])
    if outcome.status == "unchecked":
        notes.append(
            f"the whole model is unchecked: {outcome.detail}; --input supplies real inputs"
        )
    # Unchecked, only what was checked alone may stay: measured schemes, and no recipe.
    proved_alone = not recipe and all(pick.source == "measured" for pick in schemes.kept.values())
    right = outcome.status == "ok" or (outcome.status == "unchecked" and proved_alone)
    pays = right and bool(recipe or schemes.kept) and _is_faster(outcome)
    reverted = {d.name for d in dispatches if d.signature and d.signature.key in schemes.taken_back}
    after = {n: before.get(n, s) if n in reverted else s for n, s in tuned.profile.items()}
    found = (schemes.taken_back, before, after, notes, tuned.profiled_run)
    return Checked(recipe, schemes.kept, outcome, pays, *found)


@dataclass
class _Schemes:
    """The schemes that are still in the model. Each step of a bisection costs one build."""

    timer: ModelTimer
    recipe: Recipe
    kept: Picks
    seconds_left: Callable[[], float]
    taken_back: dict[str, str] = field(default_factory=dict[str, str])

    def build(self, without: Collection[str] = ()) -> Build:
        return build_of(self.recipe, {k: p for k, p in self.kept.items() if k not in without})

    def take_back_failing(self, exact: Collection[str]) -> None:
        """Starts from no schemes, and lets in each group with which the model stays right."""
        offered, self.kept = self.kept, {}

        def admit(keys: list[str]) -> None:
            more = {key: offered[key] for key in keys}
            [outcome] = self.timer.check([build_of(self.recipe, self.kept | more)])
            if outcome.status in _RAN:
                self.kept |= more
            elif len(keys) > 1:
                for half in _halves(keys):
                    if self._has_time():
                        admit(half)

        if likely_right := [key for key in offered if key in exact]:
            admit(likely_right)
        if (others := [key for key in offered if key not in exact]) and self._has_time():
            admit(others)
        reason = "the whole model failed, and its scheme was not shown to be right there"
        self.taken_back |= {key: reason for key in offered if key not in self.kept}

    def take_back_losing(self, suspects: list[str]) -> None:
        """Takes back a group only if the model is faster without it, beyond noise.

        The halves of such a group are then tried alone, so that the innocent ones stay.
        """
        if not suspects or not self._has_time():
            return
        [outcome] = self.timer.compare([self.build(without=suspects)], self.build())
        if outcome.status != "ok" or not (outcome.timing and outcome.timing.beats_noise):
            return
        count = len(self.kept)
        for half in _halves(suspects) if len(suspects) > 1 else ():
            self.take_back_losing(half)
        if len(self.kept) == count:  # No half loses enough alone, or time ran out.
            reason = f"the whole model was {outcome.timing.speedup:.2f}x faster without its scheme"
            others = f" and {len(suspects) - 1} more" if len(suspects) > 1 else ""
            self.taken_back |= dict.fromkeys(suspects, reason + others)
            self.kept = {key: pick for key, pick in self.kept.items() if key not in suspects}

    def _has_time(self) -> bool:
        """Whether one more step leaves time for the timing against the untuned build."""
        timer = self.timer
        step = timer.build_s + timer.seconds_to_compare(1)
        return self.seconds_left() > step + timer.seconds_to_compare(1, against_untuned=True)


def _is_faster(outcome: Outcome) -> bool:
    return outcome.timing is not None and (outcome.timing.low or 0) > 1


def _halves(keys: list[str]) -> tuple[list[str], list[str]]:
    return keys[: len(keys) // 2], keys[len(keys) // 2 :]


def _suspects(
    dispatches: Sequence[Dispatch], kept: Picks, before: dict[str, float], after: dict[str, float]
) -> list[str]:
    """Returns the signature keys whose schemes may slow the model, the likeliest first.

    Profiles are too noisy to convict, so they only say where to look.
    """
    lost = defaultdict[str, float](float)
    for dispatch in dispatches:
        name, key = dispatch.name or "", dispatch.signature.key if dispatch.signature else ""
        if key in kept and name in before and name in after:
            lost[key] += after[name] - before[name]
    losers = sorted((key for key in lost if lost[key] > 0), key=lambda key: -lost[key])
    total = sum(after.values())
    if sum(lost[key] for key in losers) > (LEAST_GAIN - 1) * total:
        return losers
    return [] if sum(before.values()) > _CLEAR_GAIN * total > 0 else list(kept)
