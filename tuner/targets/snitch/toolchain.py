"""Runs the programs of a user's checkout, and turns their endings into outcomes."""

import os
import shlex
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ....models.errors import BadInput
from ....models.work import Status
from ....system.children import Exit, Limits, run


class Failure(Exception):
    """A candidate gave no cycle count. `status` is what its trial stores."""

    def __init__(self, status: Status, detail: str) -> None:
        super().__init__(detail)
        self.status: Status = status


@dataclass(frozen=True)
class Toolchain:
    """Runs commands in which `{name}` stands for one of `paths`."""

    paths: Mapping[str, Path]
    venv: Path | None
    """The virtual environment that the commands find active."""
    timeout_s: float

    def require(self, command: str, user: str) -> None:
        """Raises BadInput unless the command's program is installed."""
        program = self._words(command)[0]
        if shutil.which(program, path=self._environment().get("PATH")) is None:
            raise BadInput(f"{user} needs {program}, which is not installed")

    def run(self, command: str, folder: Path, *arguments: Path) -> Exit:
        words = [*self._words(command), *map(str, arguments)]
        return run(words, Limits(self.timeout_s), folder=folder, environment=self._environment())

    def _words(self, command: str) -> list[str]:
        try:
            words = shlex.split(command)
        except ValueError as error:
            raise BadInput(f"cannot read the command {command!r}: {error}") from None
        for name, path in self.paths.items():
            words = [word.replace(f"{{{name}}}", str(path)) for word in words]
        return words or [command]

    def _environment(self) -> dict[str, str]:
        if self.venv is None:
            return {}
        path = os.pathsep.join((str(self.venv / "bin"), os.environ.get("PATH", os.defpath)))
        return {"VIRTUAL_ENV": str(self.venv), "PATH": path}


def venv_in(checkout: Path) -> Path | None:
    """The virtual environment that a checkout's own instructions create, if it is there."""
    folders = (checkout / "venv", checkout / ".venv")
    return next((folder for folder in folders if (folder / "pyvenv.cfg").is_file()), None)


def require_ok(ending: Exit, doing: str, status: Status) -> None:
    """Raises Failure unless the command succeeded. `status` is for one that ended by itself."""
    if ending.status != "ok":
        cause = f"{doing}: {ending.cause}"
        raise Failure(status if ending.status == "failed" else ending.status, cause)
