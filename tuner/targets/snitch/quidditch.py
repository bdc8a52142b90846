"""The worker for those who have the toolchain: build with Quidditch, run the RTL simulator."""

import json
import math
import re
import shlex
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from pydantic_settings import BaseSettings, SettingsConfigDict

from ....models.errors import BadInput
from ....models.snitch.tiling import Triple
from ....models.values import Json, Value, digest
from ....models.work import Status
from ...system.children import Exit, Limits, run
from ...system.settings import Settings
from . import checkout as editing

NSNET2 = [
    f"main$async_dispatch_{index}_matmul_transpose_b_{shape}_f64"
    for index, shape in {
        0: "1x400x161",
        1: "1x1200x400",
        7: "1x600x400",
        8: "1x600x600",
        9: "1x161x600",
    }.items()
]
"""The names that `--iree-quidditch-time-disp=grapeFruit` times. Any other is timed as FakeNN."""

# Quidditch only warns, falls back to LLVM, and reports 0 cycles.
_WARNINGS = (
    "does not fit into L1 memory",
    "Failed to translate kernel with xDSL",
    "missing tiling scheme",
)
_CYCLES = re.compile(r"^dispatch (\d+): (\d+) - (\d+) = (\d+)\s*$", re.MULTILINE)
_OUTPUT = re.compile(r"^(-?(?:\d+\.\d+|nan|inf))\s*$", re.MULTILINE)


class Commands(BaseSettings):
    """Set by TILETUNE_QUIDDITCH_…; `{checkout}` stands for the checkout."""

    model_config = SettingsConfigDict(env_prefix="TILETUNE_QUIDDITCH_", env_ignore_empty=True)

    configure: str = (
        "cmake {checkout} -GNinja -DCMAKE_C_COMPILER=clang -DCMAKE_CXX_COMPILER=clang++"
        " -DQUIDDITCH_TOOLCHAIN_FILE={checkout}/toolchain/ToolchainFile.cmake"
    )
    build: str = "ninja"
    simulator: str = "{checkout}/toolchain/bin/snitch_cluster.vlt"
    timeout_s: float = 24 * 3600
    """For each of the three."""


class Failure(Exception):
    def __init__(self, status: Status, detail: str) -> None:
        super().__init__(detail)
        self.status: Status = status


class Run(Value):
    cycles: int
    outputs: tuple[str, ...]

    def differs_from(self, baseline: "Run") -> bool:
        """Outputs are printed with six decimals."""
        pairs = zip(map(float, self.outputs), map(float, baseline.outputs), strict=False)
        close = all(math.isclose(x, y, rel_tol=1e-9, abs_tol=2e-6) for x, y in pairs)
        return not close or len(self.outputs) != len(baseline.outputs)


@dataclass(frozen=True)
class Sample:
    """One of Quidditch's programs, set up to time one dispatch."""

    folder: str
    program: str
    timed: str
    dispatch: str
    shape: Triple | None = None

    @classmethod
    def timing(cls, name: str | None, shape: Triple) -> "Sample":
        if name in NSNET2:
            return cls("grapeFruit", "GrapeFruit", "grapeFruit", name)
        sizes = "x".join(map(str, shape))
        dispatch = f"main$async_dispatch_0_matmul_transpose_b_{sizes}_f64"
        return cls("fakeNN", "FakeNN", f"fakenn{sizes}", dispatch, shape)


class Quidditch:
    def __init__(self, checkout: Path) -> None:
        self.checkout, self.commands = checkout, Commands()
        own = Settings().data / "quidditch" / digest(str(checkout))
        self._backups = own / "backups"
        # The first build takes an hour, so the user's build folder serves if there is one.
        self._build = checkout / "build" if (checkout / "build").is_dir() else own / "build"

    def require_toolchain(self) -> None:
        if not (self.checkout / "runtime" / "samples").is_dir():
            raise BadInput(f"{self.checkout} is no Quidditch checkout: it has no runtime/samples")
        for command in (self.commands.configure, self.commands.build, self.commands.simulator):
            if shutil.which(program := self._words(command)[0]) is None:
                raise BadInput(f"Quidditch needs {program}, which is not installed")

    def measure(self, sample: Sample, tiles: Json) -> Run:
        """Raises Failure. Each run has its own folder: the simulator writes traces into it."""
        with tempfile.TemporaryDirectory(prefix="tiletune-") as name:
            # The tiles file is no build dependency, so only a new path makes the build use it.
            (Path(name) / "tiles.json").write_text(json.dumps(tiles, indent=2))
            return self._simulate(sample, self._compile(sample, Path(name)))

    def _compile(self, sample: Sample, scratch: Path) -> Path:
        relative = Path("runtime", "samples", sample.folder)
        cmake_lists, header = (
            self.checkout / relative / x for x in ("CMakeLists.txt", "fakeNN_util.h")
        )
        program = self._build / relative / sample.program
        self._build.mkdir(parents=True, exist_ok=True)
        theirs = [x for x in (cmake_lists, header, program) if x.is_relative_to(self.checkout)]
        flags = [
            f"--iree-quidditch-time-disp={sample.timed}",
            f"--iree-quidditch-import-tiles={scratch / 'tiles.json'}",
        ]
        with editing.restoring(self.checkout, theirs, self._backups):
            editing.set_flags(cmake_lists, ["--mlir-disable-threading", *flags])
            if sample.shape:
                editing.set_shape(cmake_lists, header, sample.shape)
            program.unlink(missing_ok=True)  # Or a failed build would time the last candidate.
            try:
                for command in (self.commands.configure, self.commands.build):
                    _require_built(self._run(self._words(command), self._build))
                if not program.is_file():
                    raise Failure("compile-error", f"the build left no {sample.program}")
                shutil.copy(program, scratch)
            finally:
                program.unlink(missing_ok=True)
        return scratch / sample.program

    def _simulate(self, sample: Sample, program: Path) -> Run:
        command = [*self._words(self.commands.simulator), str(program)]
        ending = self._run(command, program.parent)
        if ending.status == "failed":  # It segfaults now and then.
            ending = self._run(command, program.parent)
        if ending.status != "ok":
            raise Failure(
                "crash" if ending.status == "failed" else ending.status,
                f"simulating: {ending.cause}",
            )
        index = sample.dispatch.split("_")[2]
        counts = [int(cycles) for i, _, _, cycles in _CYCLES.findall(ending.output) if i == index]
        if not counts:
            raise Failure("crash", f"the simulator printed no line for dispatch {index}")
        if counts[-1] == 0:
            raise Failure(
                "compile-error", "0 cycles: the dispatch fell back to LLVM, or was not timed"
            )
        return Run(cycles=counts[-1], outputs=tuple(_OUTPUT.findall(ending.output)))

    def _run(self, command: list[str], folder: Path) -> Exit:
        return run(command, Limits(self.commands.timeout_s), folder=folder)

    def _words(self, command: str) -> list[str]:
        return [word.replace("{checkout}", str(self.checkout)) for word in shlex.split(command)]


def _require_built(ending: Exit) -> None:
    for warning in _WARNINGS:
        if warning in ending.output:
            raise Failure("compile-error", f"Quidditch warns: {warning}")
    if ending.status != "ok":
        raise Failure(
            "compile-error" if ending.status == "failed" else ending.status,
            f"building: {ending.cause}",
        )
