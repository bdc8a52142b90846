"""Proposes a whole model's recipe and picks, with nothing timed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...compiler.builds import Builds
from ...compiler.iree.compiler import CompileError
from ...compiler.iree.recipes.steps import KERNELS, Recipe
from ...models.cost import Mode
from ...models.dispatch import Dispatch
from ...models.errors import BadInput
from ...models.job import Report, Row
from ...models.platform import Platform
from ...models.tiles import Pick
from ...models.wire import BatchAnswer, BatchQuery, RecipeAnswer, RecipeQuery
from ..advice.advisor import Advisor
from ..advice.recipe_ranking import PREDICTED_MARGIN, best_first

Ask = Callable[[BatchQuery], BatchAnswer]
"""A service's batch route, or `answer_batch` with a local advisor."""

# Each recipe costs a run of the compiler's front half.
_MOST_RECIPES = 2


def answer_batch(advisor: Advisor, query: BatchQuery) -> BatchAnswer:
    answers = tuple(_answer_recipe(advisor, recipe) for recipe in query.recipes)
    seconds = dict(enumerate(answer.predicted_seconds for answer in answers))
    best = best_first(seconds, PREDICTED_MARGIN)[0]
    return BatchAnswer(best=answers[best].recipe, recipes=answers, note=advisor.note)


def dispatches_of(query: RecipeQuery) -> list[Dispatch]:
    count = len(query.signatures)
    for name, column in (("calls", query.calls), ("default_schemes", query.default_schemes)):
        if column is not None and len(column) != count:
            raise BadInput(f"{name} has {len(column)} items for {count} signatures", name)
    columns = zip(
        query.signatures,
        query.calls or [1] * count,
        query.default_schemes or [None] * count,
        strict=True,
    )
    return [
        Dispatch(signature=s, calls=calls, default_scheme=default) for s, calls, default in columns
    ]


def _answer_recipe(advisor: Advisor, query: RecipeQuery) -> RecipeAnswer:
    dispatches = dispatches_of(query)
    picks = tuple(advisor.pick(dispatch) for dispatch in dispatches)
    seconds = sum(advisor.seconds(d, pick) for d, pick in zip(dispatches, picks, strict=True))
    return RecipeAnswer(recipe=query.recipe, picks=picks, predicted_seconds=seconds)


@dataclass(frozen=True)
class Proposer:
    ask: Ask
    platform: Platform
    mode: Mode

    def for_model(self, builds: Builds, recipe: Recipe | None) -> Report:
        return self.for_best(builds, builds.recipes() if recipe is None else [recipe])

    def for_best(self, builds: Builds, recipes: Sequence[Recipe]) -> Report:
        """Chooses among the first recipes that compile. Generated kernels need no rival."""
        offered: dict[Recipe, list[Dispatch]] = {}
        notes: list[str] = []
        for recipe in recipes:
            try:
                offered[recipe] = builds.dispatches(recipe)
            except CompileError as error:
                if recipe == recipes[-1] and not offered:
                    raise
                notes.append(f"warning: recipe {'+'.join(recipe) or 'none'} left out: {error}")
            if len(offered) == _MOST_RECIPES or (KERNELS in recipe and recipe in offered):
                break
        report = self.for_recipes(offered)
        return report.model_copy(update={"notes": (*notes, *report.notes)})

    def for_recipes(self, offered: dict[Recipe, list[Dispatch]]) -> Report:
        """Returns the best recipe's picks. Only signatures are sent: no names, and no weights."""
        queries = tuple(_query(recipe, dispatches) for recipe, dispatches in offered.items())
        address = {"target": self.platform.target, "platform": self.platform.partial}
        answer = self.ask(
            BatchQuery.model_validate({**address, "recipes": queries, "mode": self.mode})
        )
        picks = iter(next(a.picks for a in answer.recipes if a.recipe == answer.best))
        rows = tuple(
            Row.of(
                dispatch,
                number,
                next(picks) if dispatch.tunable else Pick(reason=dispatch.reason),
            )
            for number, dispatch in enumerate(offered[answer.best])
        )
        notes = (answer.note,) if answer.note else ()
        return Report(platform=self.platform, recipe=answer.best, rows=rows, notes=notes)

    def picks(self, dispatches: Sequence[Dispatch]) -> list[Pick]:
        return [row.pick for row in self.for_recipes({(): list(dispatches)}).rows]


def _query(recipe: Recipe, dispatches: Sequence[Dispatch]) -> RecipeQuery:
    tunable = [(d.tunable, d) for d in dispatches if d.tunable]
    return RecipeQuery(
        recipe=recipe,
        signatures=tuple(signature for signature, _ in tunable),
        calls=tuple(dispatch.calls for _, dispatch in tunable),
        default_schemes=tuple(dispatch.default_scheme for _, dispatch in tunable),
    )
