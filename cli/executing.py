"""`exec`."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from ..models.errors import BadInput, missing_extra
from .options import option

PASSES_WORDS_ON = {"allow_interspersed_args": False, "ignore_unknown_options": True}


def execute(
    words: Annotated[
        list[str], typer.Argument(metavar="APP.py [ARGS]", help="Or -m MODULE [ARGS].")
    ],
    wait: Annotated[
        bool, option("--wait", "Make a session's first call wait until its build is judged.")
    ] = False,
) -> None:
    """Run a Python program, with tiletune's sessions in place of ONNX Runtime's."""
    from .. import session

    if find_spec("onnxruntime") is None:
        raise missing_extra("`exec`", "onnx")
    if words[0].startswith("--"):
        raise BadInput(f"exec has no option {words[0]}")
    if not words[0].startswith("-") and not Path(words[0]).exists():
        raise BadInput(f"{words[0]}: no such file; give a Python program, or -m MODULE")
    path = [str(Path(session.__file__).with_name("startup")), os.environ.get("PYTHONPATH")]
    variables = {
        "PYTHONPATH": os.pathsep.join(filter(None, path)),
        session.EXEC_VARIABLE: "wait" if wait else "run",
    }
    # The program takes this process's place, with its own arguments, signals and exit code.
    os.execve(sys.executable, [sys.executable, *words], os.environ | variables)
