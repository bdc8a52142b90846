"""The file that --iree-quidditch-import-tiles reads. Quidditch swallows its errors; we do not."""

from typing import Any, cast

from pydantic import ValidationError

from ....models.errors import BadInput
from ....models.named import signature_from_name
from ....models.snitch.scheme import SnitchScheme
from ....models.snitch.space import SnitchSpace
from ....models.tiles import Entry, Tiles
from ....models.values import Json, first_problem


def dump(tiles: Tiles) -> Json:
    return {name: entry.scheme for name, entry in tiles.dispatches.items() if entry.scheme}


def load(data: Any, space: SnitchSpace) -> Tiles:
    if not isinstance(data, dict) or not data:
        raise BadInput("a Quidditch tiles file is a JSON object with an entry for each dispatch")
    entries = cast(Json, data).items()
    return Tiles(dispatches={name: _entry(name, value, space) for name, value in entries})


def _entry(name: str, value: Any, space: SnitchSpace) -> Entry:
    try:
        scheme = SnitchScheme.model_validate(value)
    except ValidationError as error:
        raise BadInput(f"{name}: {first_problem(error)}") from None
    signature = signature_from_name(name)
    if signature and not space.refusal(signature) and (why := space.violation(signature, scheme)):
        raise BadInput(f"{name}: {why}")
    return Entry(scheme=scheme.to_json())
