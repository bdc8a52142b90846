"""Estimates the seconds that a run needs after its search, which must leave them unspent."""

from dataclasses import dataclass

from ...compiler.iree.recipes.steps import KERNELS, Recipe
from ...models.runtime_options import RuntimeOptions
from ...models.typical import DynamicSizes
from ..measuring import rates
from .runtime_choice import ModuleTraits, seconds_to_choose
from .size_check import seconds_against_proposal, seconds_to_check_sizes
from .whole_model import ModelTimer

# A bisection step is planned for only where it takes under this share of the budget.
_BISECTION_SHARE = 0.15
_REFERENCE_S = 2


@dataclass(frozen=True)
class Reserve:
    timer: ModelTimer
    sizes: DynamicSizes
    default_runtime: RuntimeOptions | None
    traits: ModuleTraits
    budget_s: float
    overrun_s: float

    def after_search(self, has_reference: bool, recipe: Recipe) -> float:
        """The checks, the choice of the runtime, and what explains the result.

        Most checks need no bisection, so its first step is paid from the overrun where that does.
        """
        timer = self.timer
        step = timer.build_s + timer.seconds_to_compare(1)
        bisection = step - self.overrun_s if step < _BISECTION_SHARE * self.budget_s else 0
        checking = timer.seconds_to_check() + timer.seconds_to_compare(1, against_untuned=True)
        checking += seconds_to_check_sizes(timer, self.sizes) + rates.SECONDS
        if KERNELS in recipe and not timer.untuned.recipe:
            checking += seconds_against_proposal(timer, self.sizes)
        if has_reference:  # Comparing layers takes one more build.
            checking += _REFERENCE_S + (timer.build_s if timer.template.vouched else 0)
        return checking + max(bisection, 0) + self.for_runtime()

    def for_runtime(self) -> float:
        default = self.default_runtime
        return seconds_to_choose(self.timer, default, self.sizes, self.traits) if default else 0
