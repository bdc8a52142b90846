"""The tiles file that Myrtle writes and that --iree-quidditch-import-tiles reads.

Every entry is checked here, because Quidditch reports no error in this file.
"""

from typing import Any, cast

from pydantic import ValidationError

from ....models.errors import BadInput
from ....models.named import signature_from_name
from ....models.space import Space
from ....models.tiles import Entry, Tiles
from ....models.values import Json, first_problem


def dump(tiles: Tiles) -> Json:
    return {name: entry.scheme for name, entry in tiles.dispatches.items() if entry.scheme}


def load(data: Any, space: Space[Any]) -> Tiles:
    if not isinstance(data, dict) or not data:
        raise BadInput("a tiles file for Snitch is a JSON object with an entry for each dispatch")
    entries = cast(Json, data).items()
    return Tiles(dispatches={name: _entry(name, value, space) for name, value in entries})


def _entry(name: str, value: Any, space: Space[Any]) -> Entry:
    try:
        scheme = space.parse(value)
    except ValidationError as error:
        raise BadInput(f"{name}: {first_problem(error)}") from None
    signature = signature_from_name(name)
    if signature and not space.refusal(signature) and (why := space.violation(signature, scheme)):
        raise BadInput(f"{name}: {why}")
    return Entry(scheme=scheme.to_json())
