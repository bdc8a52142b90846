"""Turns a tiles file into the params.json that the kernel's build reads."""

from pathlib import Path

from ....models.errors import BadInput
from ....models.named import signature_from_name
from ....models.snitch.space import shape_of
from ....models.snitch_gemm.hardware import GemmHardware
from ....models.snitch_gemm.params import params
from ....models.snitch_gemm.scheme import GemmScheme
from ....models.snitch_gemm.space import GemmSpace
from ....models.tiles import Tiles
from ....models.values import Json
from ....system.files import read_json, require_writable, write_json
from ..snitch import tiles_file

_SPACE = GemmSpace(GemmHardware())


def export_params(tiles: Path, output: Path, dispatch: str | None = None) -> str:
    """Writes the params.json of one entry, and returns that entry's name.

    `dispatch` is a name or a part of one. It is needed if there are several entries, since the
    kernel is built for one shape.
    """
    require_writable(output, tiles)
    data = read_json(tiles)
    try:
        entries = tiles_file.load(data, _SPACE)
        name = _one_name(entries, dispatch)
        content = _params_of(name, entries.dispatches[name].scheme)
    except BadInput as error:
        raise BadInput(f"{tiles}: {error}") from None
    write_json(output, content)
    return name


def _one_name(tiles: Tiles, wanted: str | None) -> str:
    text = (wanted or "").strip().lower()
    exact = [name for name in tiles.dispatches if name.lower() == text]
    found = exact or [name for name in tiles.dispatches if text in name.lower()]
    if len(found) != 1:
        problem = "a params.json holds one shape" if found else f"no entry matches {wanted!r}"
        names = ", ".join(found or tiles.dispatches)
        raise BadInput(f"{problem}; pass --dispatch with one of: {names}")
    return found[0]


def _params_of(name: str, scheme: Json | None) -> Json:
    signature = signature_from_name(name)
    if signature is None:
        raise BadInput(f"{name} does not spell out its shape, as matmul_128x128x128_f64 does")
    if refusal := _SPACE.refusal(signature):
        raise BadInput(f"{name}: {refusal}")
    return params(GemmScheme.model_validate(scheme).tiling(shape_of(signature)))
