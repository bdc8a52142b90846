"""The drop-in for --iree-quidditch-myrtle: `python -m … DISPATCH MODE OUT`."""

import os
import sys
import tempfile
from pathlib import Path
from typing import cast

from filelock import FileLock

from ....models.cost import Mode
from ....models.errors import BadInput, TiletuneError
from ....models.snitch.scheme import SnitchScheme
from ....models.values import Json, digest
from ...api import Tuner
from ...system.files import read_json, require_writable, write_json, write_text
from ...system.settings import Settings

_MODES: dict[str, Mode] = {"sflt": "sflt", "scyc": "scyc", "svrcyc": "svrcyc"}
# Quidditch runs this with whatever `python3` it finds, so it only hands over to ours.
_SCRIPT = """\
import os
import sys

python = {python}
os.execv(python, [python, "-E", "-P", "-m", {module}] + sys.argv[1:])
"""


def install_script() -> Path:
    script = Settings().data.absolute() / "myrtle" / digest(sys.executable)[:8] / "myrtle.py"
    script.parent.mkdir(parents=True, exist_ok=True)
    write_text(script, _SCRIPT.format(python=ascii(sys.executable), module=ascii(__name__)))
    return script


def update(dispatch: str, mode: str, output: Path) -> None:
    """Quidditch keeps the first entry that it sees for a name, so old ones are picked anew."""
    require_writable(output)
    tuner = Tuner("snitch", server=os.environ.get("TILETUNE_SERVER") or None)
    lock = Path(tempfile.gettempdir()) / f"tiletune-{digest(str(output.resolve()))}.lock"
    with FileLock(lock, mode=0o666):
        names = dict.fromkeys([*filter(tuner.target.signature_of, _names_in(output)), dispatch])
        write_json(
            output, {name: _scheme(tuner, name, _MODES.get(mode.lower(), "auto")) for name in names}
        )


def _names_in(output: Path) -> list[str]:
    try:
        earlier = read_json(output)
    except BadInput:
        return []
    return list(cast(Json, earlier)) if isinstance(earlier, dict) else []


def _scheme(tuner: Tuner, name: str, mode: Mode) -> Json | None:
    """A failure would end the compile even where the user imports tiles, so it is a warning."""
    try:
        return tuner.propose([name], mode).rows[0].pick.scheme
    except BadInput as error:
        print(f"tiletune: warning: {error}; leaving it untiled", file=sys.stderr)
        return SnitchScheme.of((0, 0, 0), dual=False).to_json()


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit("usage: python3 myrtle.py DISPATCH MODE OUT")
    try:
        update(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
    except (TiletuneError, OSError) as failure:
        sys.exit(f"tiletune: error: {failure}")
