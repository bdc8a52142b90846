"""Recorded measurements of CPU schemes: the data that cost models are fitted and tested on."""

import gzip
import json
from dataclasses import dataclass
from pathlib import Path

from tiletune.models.cost import Sweep
from tiletune.models.cpu.hardware import CpuHardware
from tiletune.models.cpu.scheme import CpuScheme
from tiletune.models.cpu.space import CpuSpace
from tiletune.models.signature import Signature

DATA = Path(__file__).parent / "data"
SAMPLES = DATA / "cpu_samples.jsonl.gz"
CURVES = DATA / "cpu_curves.jsonl.gz"


@dataclass(frozen=True)
class Recording:
    """One dispatch on one kind of hardware, with speed-ups over IREE's default."""

    hardware: CpuHardware
    signature: Signature
    default: CpuScheme
    default_seconds: float
    speedups: dict[CpuScheme, float]

    @property
    def space(self):
        return CpuSpace(self.hardware, 1)

    def sweep(self, with_default=True):
        speedups = {self.default: 1.0, **self.speedups} if with_default else self.speedups
        seconds = [self.default_seconds / speedup for speedup in speedups.values()]
        return Sweep(self.space, self.signature, list(speedups), seconds)


def load(path):
    with gzip.open(path, "rt") as lines:
        return [
            Recording(
                CpuHardware.model_validate(row["hardware"]),
                Signature.model_validate(row["signature"]),
                CpuScheme.model_validate(row["default"]),
                row["default_seconds"],
                {CpuScheme.model_validate(scheme): x for scheme, x in row["speedups"]},
            )
            for row in map(json.loads, lines)
        ]


def save(recordings, path):
    rows = [
        {
            "hardware": r.hardware.to_json(),
            "signature": r.signature.to_json(),
            "default": r.default.to_json(),
            "default_seconds": float(f"{r.default_seconds:.4g}"),
            "speedups": [(scheme.to_json(), round(x, 4)) for scheme, x in r.speedups.items()],
        }
        for r in recordings
    ]
    text = "".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows)
    path.write_bytes(gzip.compress(text.encode(), mtime=0))
