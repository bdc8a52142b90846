"""The worker for those who have the toolchain: build with Quidditch, run the RTL simulator."""

import json
import math
import re
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from pydantic_settings import BaseSettings, SettingsConfigDict

from ....models.errors import BadInput, TiletuneError
from ....models.snitch.tiling import Tiling, Triple
from ....models.values import Json, Record, digest
from ....system.children import Limits, run
from ....system.settings import Settings
from . import checkout as editing
from .diagnostics import fatal_warning
from .toolchain import Failure, Toolchain, require_ok, venv_in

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

_VENV_LIMIT_S = 600
_CYCLES = re.compile(r"^dispatch (\d+): (\d+) - (\d+) = (\d+)\s*$", re.MULTILINE)
_OUTPUT = re.compile(r"^(-?(?:\d+\.\d+|nan|inf))\s*$", re.MULTILINE)


class QuidditchCommands(BaseSettings):
    """Set by TILETUNE_QUIDDITCH_…; `{checkout}` and `{venv}` stand for those folders."""

    model_config = SettingsConfigDict(env_prefix="TILETUNE_QUIDDITCH_", env_ignore_empty=True)

    configure: str = (
        "cmake {checkout} -GNinja -DCMAKE_C_COMPILER=clang -DCMAKE_CXX_COMPILER=clang++"
        " -DQUIDDITCH_TOOLCHAIN_FILE={checkout}/toolchain/ToolchainFile.cmake"
        " -DPython3_EXECUTABLE={venv}/bin/python"
    )
    build: str = "ninja"
    simulator: str = "{checkout}/toolchain/bin/snitch_cluster.vlt"
    timeout_s: float = 24 * 3600
    """For each of the three."""
    venv: Path | None = None
    """Where Quidditch's CMake installs its Python packages."""


class Run(Record):
    cycles: int
    outputs: tuple[str, ...]

    def differs_from(self, baseline: "Run") -> bool:
        """Whether the outputs differ by more than their six printed decimals explain."""
        pairs = zip(map(float, self.outputs), map(float, baseline.outputs), strict=False)
        close = all(math.isclose(x, y, rel_tol=1e-9, abs_tol=2e-6) for x, y in pairs)
        return not close or len(self.outputs) != len(baseline.outputs)


@dataclass(frozen=True)
class SampleProgram:
    """One of Quidditch's programs, set up to time one dispatch."""

    folder: str
    program: str
    timed: str
    dispatch: str
    shape: Triple | None = None

    @classmethod
    def timing(cls, name: str | None, shape: Triple) -> "SampleProgram":
        if name in NSNET2:
            return cls("grapeFruit", "GrapeFruit", "grapeFruit", name)
        sizes = "x".join(map(str, shape))
        dispatch = f"main$async_dispatch_0_matmul_transpose_b_{sizes}_f64"
        return cls("fakeNN", "FakeNN", f"fakenn{sizes}", dispatch, shape)


class Quidditch:
    def __init__(self, checkout: Path) -> None:
        self.checkout, self.commands = checkout, QuidditchCommands()
        own = Settings().data.absolute() / "quidditch" / digest(str(checkout))
        self._backups, self._own_venv = own / "backups", own / "venv"
        # The first build takes an hour, so the user's build folder serves if there is one.
        self._build = checkout / "build" if (checkout / "build").is_dir() else own / "build"
        # CMake runs `pip install` in the active environment, which must never be ours.
        theirs = self.commands.venv or venv_in(checkout)
        usable = theirs and theirs.resolve() != Path(sys.prefix).resolve()
        self._venv = theirs.absolute() if theirs and usable else self._own_venv
        paths = {"checkout": checkout, "venv": self._venv}
        self._tools = Toolchain(paths, self._venv, self.commands.timeout_s)

    def require_toolchain(self) -> None:
        if not (self.checkout / "runtime" / "samples").is_dir():
            raise BadInput(f"{self.checkout} is no Quidditch checkout: it has no runtime/samples")
        if self.commands.venv and not (self.commands.venv / "pyvenv.cfg").is_file():
            raise BadInput(
                f"TILETUNE_QUIDDITCH_VENV: {self.commands.venv} is no virtual environment"
            )
        for command in (self.commands.configure, self.commands.build, self.commands.simulator):
            self._tools.require(command, "Quidditch")

    def measure(self, sample: SampleProgram, tiles: Json, tiling: Tiling) -> Run:
        """Builds with a tiles file, and simulates. `tiling` is that of the timed dispatch.

        Raises Failure. Each run has its own folder, since the simulator writes traces into it.
        """
        self._create_venv()
        with tempfile.TemporaryDirectory(prefix="tiletune-") as name:
            # The tiles file is no build dependency, so only a new path makes the build use it.
            (Path(name) / "tiles.json").write_text(json.dumps(tiles, indent=2))
            return self._simulate(sample, self._compile(sample, tiling, Path(name)))

    def _create_venv(self) -> None:
        """Creates our environment for Quidditch if it is needed, with its Python where possible."""
        if self._venv == self._own_venv and not (self._venv / "bin" / "pip").exists():
            python = shutil.which("python3.11") or sys.executable
            ending = run([python, "-m", "venv", self._venv], Limits(_VENV_LIMIT_S))
            if ending.status != "ok":
                raise TiletuneError(
                    f"cannot create a virtual environment for Quidditch: {ending.cause}; "
                    "name one in TILETUNE_QUIDDITCH_VENV"
                )

    def _compile(self, sample: SampleProgram, tiling: Tiling, scratch: Path) -> Path:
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
                    ending = self._tools.run(command, self._build)
                    if warning := fatal_warning(ending.output, sample.dispatch, tiling):
                        raise Failure("compile-error", f"Quidditch warns: {warning}")
                    require_ok(ending, "building", "compile-error")
                if not program.is_file():
                    raise Failure("compile-error", f"the build left no {sample.program}")
                shutil.copy(program, scratch)
            finally:
                program.unlink(missing_ok=True)
        return scratch / sample.program

    def _simulate(self, sample: SampleProgram, program: Path) -> Run:
        ending = self._tools.run(self.commands.simulator, program.parent, program)
        if ending.status == "failed":  # It segfaults now and then.
            ending = self._tools.run(self.commands.simulator, program.parent, program)
        require_ok(ending, "simulating", "crash")
        index = sample.dispatch.split("_")[2]
        counts = [int(cycles) for i, _, _, cycles in _CYCLES.findall(ending.output) if i == index]
        if not counts:
            raise Failure("crash", f"the simulator printed no line for dispatch {index}")
        if counts[-1] == 0:
            raise Failure(
                "compile-error", "0 cycles: the dispatch fell back to LLVM, or was not timed"
            )
        return Run(cycles=counts[-1], outputs=tuple(_OUTPUT.findall(ending.output)))
