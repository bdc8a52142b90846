"""Finds the dispatch and the schemes that a user means."""

from collections.abc import Sequence

from pydantic import ValidationError

from ...models.dispatch import Dispatch
from ...models.errors import BadInput
from ...models.scheme import Scheme
from ...models.signature import Signature
from ...models.values import Json, first_problem
from ..targets.target import Target


def one_dispatch(dispatches: Sequence[Dispatch], wanted: str | None) -> tuple[Dispatch, Signature]:
    """Finds the dispatch for its name or a layer's, a part of its name, or its number."""
    text = (wanted or "").strip().lower()
    part = f"dispatch_{text}_" if text.isdecimal() else text
    named = [(d, d.signature) for d in dispatches if d.signature]
    exact = [pair for pair in named if (pair[0].name or "").lower() == text]
    exact = exact or _main_of_layer(named, text)
    found = exact or [pair for pair in named if part in (pair[0].name or "").lower()]
    found = [pair for pair in found if not pair[0].reason] or found
    if len(found) != 1:
        names = ", ".join(d.name or "" for d, _ in found or named)
        problem = "several dispatches match" if found else "no tunable dispatch matches"
        raise BadInput(f"{problem}; pass --dispatch with one of: {names}")
    return found[0]


def _main_of_layer(
    named: Sequence[tuple[Dispatch, Signature]], layer: str
) -> list[tuple[Dispatch, Signature]]:
    """A layer may take several dispatches, of which all but one only move its data."""
    own = [pair for pair in named if layer in map(str.lower, pair[0].layers)]
    return sorted(own, key=lambda pair: pair[1].iterations)[-1:]


def scheme_of(
    target: Target, signature: Signature, tiles: tuple[int, ...], choices: Json
) -> Scheme:
    """Builds the scheme for a user's tile sizes and further choices. It may be illegal."""
    if len(tiles) != len(signature.loops):
        spelled = ",".join(map(str, tiles))
        raise BadInput(f"{spelled} has {len(tiles)} sizes for {len(signature.loops)} loops")
    try:
        return target.space.parse(target.scheme_for(signature, tiles, choices))
    except ValidationError as error:
        raise BadInput(first_problem(error)) from None
