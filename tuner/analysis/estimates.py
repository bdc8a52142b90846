"""The cost model's figure for some tiles, with its causes."""

from collections.abc import Sequence
from typing import Literal

from ...models.cost import Mode
from ...models.dispatch import Dispatch
from ...models.errors import BadInput
from ...models.values import Json, Record
from ..advice.advisor import Advisor
from .choosing import one_dispatch, scheme_of


class Estimate(Record):
    tiles: tuple[int, ...]
    fits: bool
    cycles: int | None = None
    source: Literal["predicted"] = "predicted"
    mode: Mode
    scheme: Json
    terms: dict[str, int] = {}
    """The cycles by cause."""
    usage: dict[str, int] = {}
    reason: str | None = None
    warning: str | None = None


def estimates(
    advisor: Advisor,
    dispatches: Sequence[Dispatch],
    wanted: str | None,
    sizes: Sequence[tuple[int, ...]],
    choices: Json,
) -> list[Estimate]:
    """Returns an estimate for each of `sizes`, or with none, for the cost model's own pick."""
    dispatch, signature = one_dispatch(dispatches, wanted)
    space, model = advisor.target.space, advisor.model_for(signature)
    schemes = [scheme_of(advisor.target, signature, tiles, choices) for tiles in sizes]
    if dispatch.reason and not (schemes and all(space.violation(signature, s) for s in schemes)):
        raise BadInput(f"{dispatch.name}: {dispatch.reason}")
    if not schemes:
        schemes = model.rank(signature, space.shortlist(signature))[:1] or [
            space.baseline(signature)
        ]
        sizes = [schemes[0].main_tiles]
    found: list[Estimate] = []
    for tiles, scheme in zip(sizes, schemes, strict=True):
        reason = dispatch.reason or space.violation(signature, scheme)
        terms = {} if reason else space.cycles(signature, scheme)
        cycles = 0 if reason else model.cycles(signature, [scheme])[0]
        found.append(
            Estimate(
                tiles=tiles,
                fits=reason is None,
                cycles=round(cycles) or None,
                mode=model.mode,
                scheme=scheme.to_json(),
                terms={name: round(x * cycles / sum(terms.values())) for name, x in terms.items()},
                usage=space.usage(signature, scheme),
                reason=reason,
                warning=None if reason else space.caveat(signature, scheme),
            )
        )
    return found
