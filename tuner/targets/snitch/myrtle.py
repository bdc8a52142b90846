"""Installs the script that stands in for Myrtle's myrtle.py.

Scripts that are installed already run this module with `python -m`, so it keeps its name. The
command itself is `tiletune.cli.myrtle`.
"""

import runpy
import sys
from pathlib import Path

from ....models.values import digest
from ....system.files import write_text
from ....system.settings import Settings

_COMMAND = "tiletune.cli.myrtle"
# Quidditch runs this with whatever `python3` it finds, so it only hands over to ours.
_SCRIPT = """\
import os
import sys

python = {python}
os.execv(python, [python, "-E", "-P", "-m", {module}] + sys.argv[1:])
"""


def install_script() -> Path:
    """Writes the script for this Python, and returns its path."""
    script = Settings().data.absolute() / "myrtle" / digest(sys.executable)[:8] / "myrtle.py"
    script.parent.mkdir(parents=True, exist_ok=True)
    write_text(script, _SCRIPT.format(python=ascii(sys.executable), module=ascii(__name__)))
    return script


if __name__ == "__main__":
    runpy.run_module(_COMMAND, run_name="__main__")
