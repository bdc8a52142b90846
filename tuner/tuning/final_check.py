"""The last word on a model: build it whole, check it, time it, take back what does not pay."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from ...models.dispatch import Dispatch
from ...models.work import Outcome
from ..variants.recipes import Recipe
from .whole_model import ModelJudge, Picks, build_of

# Short of time, losses below this share of the model's time are not worth another build.
_TOLERABLE_LOSS = 0.005


@dataclass
class Verdict:
    recipe: Recipe
    kept: Picks
    outcome: Outcome
    before: dict[str, float] = field(default_factory=dict[str, float])
    """Seconds by dispatch name, under the recipe with default tiles."""
    notes: list[str] = field(default_factory=list[str])
    conclusive: bool = True
    """Whether what is not kept was shown not to pay, as opposed to not shown to."""


def check(
    judge: ModelJudge,
    recipe: Recipe,
    dispatches: Sequence[Dispatch],
    picks: Picks,
    exact: Collection[str],
    seconds_left: Callable[[], float],
) -> Verdict:
    """`exact` names the signatures whose schemes gave the default's very bits."""
    kept = {key: pick for key, pick in picks.items() if pick.scheme}
    plain, tuned = judge.compare([build_of(recipe, {}), build_of(recipe, kept)])
    notes: list[str] = []
    if tuned.status not in ("ok", "unchecked") and kept:
        notes.append(f"with all schemes the model failed ({tuned.status}: {tuned.detail})")
        kept = {key: pick for key, pick in kept.items() if key in exact}
        [tuned] = judge.compare([build_of(recipe, kept)])
    losses = {key: loss for key, loss in _losses(dispatches, plain, tuned).items() if key in kept}
    affordable = seconds_left() > judge.seconds_to_compare(1)
    if losses and (
        affordable or sum(losses.values()) > _TOLERABLE_LOSS * sum(tuned.profile.values())
    ):
        kept = {key: pick for key, pick in kept.items() if key not in losses}
        [tuned] = judge.compare([build_of(recipe, kept)])

    if tuned.status == "unchecked":
        notes.append(f"the whole model is unchecked: {tuned.detail}; --input supplies real inputs")
    # Unchecked, only what was checked alone may stay: measured schemes, and no recipe.
    proved_alone = not recipe and all(pick.source == "measured" for pick in kept.values())
    right = tuned.status == "ok" or (tuned.status == "unchecked" and proved_alone)
    if right and (recipe or kept) and _pays(tuned) and _speedup(tuned) >= 0.98 * _speedup(plain):
        return Verdict(recipe, kept, tuned, plain.profile, notes)
    if recipe and plain.status == "ok" and _pays(plain):
        return Verdict(
            recipe, {}, plain, plain.profile, [*notes, "no tiles paid beyond the recipe"]
        )
    if recipe or kept:
        notes.append(
            "nothing was shown to make the whole model faster, so it keeps IREE's defaults"
        )
        [plain] = judge.compare([build_of((), {})]) if recipe else [plain]
    return Verdict(
        (),
        {},
        plain,
        plain.profile,
        notes,
        conclusive=tuned.status not in ("unchecked", "disturbed"),
    )


def _pays(outcome: Outcome) -> bool:
    return outcome.timing is not None and (outcome.timing.low or 0) > 1


def _speedup(outcome: Outcome) -> float:
    return outcome.timing.speedup if outcome.timing else 0


def _losses(dispatches: Sequence[Dispatch], plain: Outcome, tuned: Outcome) -> dict[str, float]:
    """Seconds lost in the model, by signature key."""
    lost = defaultdict[str, float](float)
    for dispatch in dispatches:
        name = dispatch.name or ""
        if dispatch.signature and name in plain.profile and name in tuned.profile:
            lost[dispatch.signature.key] += tuned.profile[name] - plain.profile[name]
    return {key: seconds for key, seconds in lost.items() if seconds > 0}
