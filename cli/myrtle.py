"""Myrtle's command line: `myrtle.py DISPATCH MODE OUT [prune [LAYOUT]]`.

Quidditch passes three arguments and a `matmul_transpose_b`. The scripts around snitch_cluster's
GEMM pass five and a plain `matmul`. The dispatch's name chooses the target.
"""

import os
import sys
import tempfile
from pathlib import Path
from typing import cast

from filelock import FileLock

from ..models.cost import Mode
from ..models.errors import BadInput, TiletuneError
from ..models.named import signature_from_name
from ..models.snitch.scheme import SnitchScheme
from ..models.snitch.space import is_f64_matmul
from ..models.values import Json, digest
from ..system.files import read_json, require_writable, write_json
from ..tuner.api import Tuner

_MODES: dict[str, Mode] = {"sflt": "sflt", "scyc": "scyc", "svrcyc": "svrcyc"}
_BANKED_LAYOUT = "optspm"


def update(dispatch: str, mode: str, output: Path, layout: str = "") -> None:
    """Adds the dispatch's entry to the output file, and picks anew for those that it has.

    Quidditch keeps the first entry that it sees for a name, so an old one would beat a new pick.
    """
    if layout.strip().lower() == _BANKED_LAYOUT:
        raise BadInput(f"{layout} is a banked layout, and only the ordinary one is modelled")
    require_writable(output)
    chosen = _MODES.get(mode.lower(), "auto")
    lock = Path(tempfile.gettempdir()) / f"tiletune-{digest(str(output.resolve()))}.lock"
    with FileLock(lock, mode=0o666):
        earlier = [name for name in _names_in(output) if signature_from_name(name)]
        names = dict.fromkeys([*earlier, dispatch])
        server = os.environ.get("TILETUNE_SERVER") or None
        tuners = {target: Tuner(target, server=server) for target in set(map(_target_of, names))}
        entries = {name: _scheme(tuners[_target_of(name)], name, chosen) for name in names}
        write_json(output, entries)


def _target_of(name: str) -> str:
    signature = signature_from_name(name)
    return "snitch-gemm" if signature and is_f64_matmul(signature, transposed=False) else "snitch"


def _names_in(output: Path) -> list[str]:
    try:
        earlier = read_json(output)
    except BadInput:
        return []
    return list(cast(Json, earlier)) if isinstance(earlier, dict) else []


def _scheme(tuner: Tuner, name: str, mode: Mode) -> Json | None:
    """The pick for a dispatch. One that Quidditch cannot fit is left untiled, with a warning.

    An error would end Quidditch's compile even where the user imports tiles for that dispatch.
    """
    try:
        tiles = tuner.propose([name], mode).tiles
    except BadInput as error:
        if _target_of(name) != "snitch":
            raise
        print(f"tiletune: warning: {error}; leaving it untiled", file=sys.stderr)
        return SnitchScheme.of((0, 0, 0), dual=False).to_json()
    return tuner.target.dump_tiles(tiles)[name.strip()]


def main(arguments: list[str]) -> None:
    if not 3 <= len(arguments) <= 5:
        sys.exit("usage: python3 myrtle.py DISPATCH MODE OUT [prune [LAYOUT]]")
    # `prune` only shortens Myrtle's own list of candidates.
    dispatch, mode, output, *more = arguments
    try:
        update(dispatch, mode, Path(output), *more[1:])
    except (TiletuneError, OSError) as failure:
        sys.exit(f"tiletune: error: {failure}")


if __name__ == "__main__":
    main(sys.argv[1:])
