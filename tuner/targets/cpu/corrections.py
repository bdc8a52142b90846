"""Keeps what `calibrate` found wrong in this machine's description, in the data folder."""

from pathlib import Path

from pydantic import ValidationError

from ....models.cpu.hardware import CpuHardware
from ....models.errors import BadInput
from ....models.values import digest, first_problem
from ....system.files import read_json, write_json
from ....system.settings import Settings


def as_calibrated(described: CpuHardware) -> CpuHardware:
    if not (path := _file(described)).exists():
        return described
    try:
        return CpuHardware.model_validate(read_json(path))
    except ValidationError as error:
        raise BadInput(f"{path}: {first_problem(error)}; delete it and calibrate again") from None


def keep_correction(described: CpuHardware, measured: CpuHardware) -> None:
    path = _file(described)
    if measured == described:
        path.unlink(missing_ok=True)
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_json(path, measured.to_json())


def _file(described: CpuHardware) -> Path:
    """Machines that share a data folder each have their own."""
    return Settings().data / "hardware" / f"{digest(described.to_json())}.json"
