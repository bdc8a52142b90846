"""The worker for a snitch_cluster checkout: build the kernel, verify it, and read its trace."""

import shutil
import tempfile
from pathlib import Path

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from ....models.errors import BadInput
from ....models.snitch_gemm.params import params
from ....models.snitch_gemm.tiling import GemmTiling
from ....models.values import digest
from ....system.files import write_json
from ....system.settings import Settings
from ..snitch.checkout import restoring
from ..snitch.toolchain import Failure, Toolchain, require_ok, venv_in

KERNEL = Path("sw/kernels/blas/gemm_boundary")
# Hart 8 is the DMA core.
_TRACE = Path("logs/trace_hart_00008.dasm")


class GemmCommands(BaseSettings):
    """Set by TILETUNE_SNITCH_GEMM_…; `{checkout}` and `{kernel}` stand for those folders."""

    model_config = SettingsConfigDict(env_prefix="TILETUNE_SNITCH_GEMM_", env_ignore_empty=True)

    build: str = "make DEBUG=ON sw -j"
    verify: str = "{kernel}/scripts/verify.py {checkout}/target/sim/build/bin/snitch_cluster.vlt"
    """Gets the program's path as its last argument."""
    trace: str = "{checkout}/util/trace/gen_trace.py --permissive -o trace.txt --dump-hart-perf"
    """Gets the JSON file to write, and then the trace to read."""
    timeout_s: float = 24 * 3600
    """For each of the three."""


class _Region(BaseModel):
    """The cycles between two reads of the cycle counter, as gen_trace.py reports them."""

    start: int
    end: int


class GemmWorker:
    def __init__(self, checkout: Path) -> None:
        self._checkout, self._commands = checkout, GemmCommands()
        self._params = checkout / KERNEL / "data" / "params.json"
        self._program = checkout / KERNEL / "build" / f"{KERNEL.name}.elf"
        self._backups = Settings().data / "snitch-gemm" / digest(str(checkout)) / "backups"
        paths = {"checkout": checkout, "kernel": checkout / KERNEL}
        self._tools = Toolchain(paths, venv_in(checkout), self._commands.timeout_s)

    def require_toolchain(self) -> None:
        if not self._params.is_file():
            raise BadInput(
                f"{self._checkout} is no checkout of CAPS-UMU/snitch_cluster: "
                f"it has no {self._params.relative_to(self._checkout)}"
            )
        for command in (self._commands.build, self._commands.verify, self._commands.trace):
            self._tools.require(command, "snitch_cluster")

    def measure(self, tiling: GemmTiling) -> int:
        """The cycles of a run whose result is right. Raises Failure for any other."""
        with tempfile.TemporaryDirectory(prefix="tiletune-") as name:
            program = self._build(tiling, Path(name))
            self._verify(program)
            return self._cycles(Path(name))

    def _build(self, tiling: GemmTiling, scratch: Path) -> Path:
        with restoring(self._checkout, [self._params], self._backups):
            write_json(self._params, params(tiling))
            self._program.unlink(missing_ok=True)  # Or a failed build would time the last one.
            try:
                ending = self._tools.run(self._commands.build, self._checkout)
                require_ok(ending, "building", "compile-error")
                if not self._program.is_file():
                    raise Failure("compile-error", f"the build left no {self._program.name}")
                return Path(shutil.copy(self._program, scratch))
            finally:
                self._program.unlink(missing_ok=True)

    def _verify(self, program: Path) -> None:
        """Simulates the program. verify.py writes results.csv only if the result is wrong."""
        ending = self._tools.run(self._commands.verify, program.parent, program)
        if ending.status == "failed" and (program.parent / "results.csv").exists():
            raise Failure("wrong-output", "verify.py finds that the result is not the product")
        require_ok(ending, "simulating", "crash")

    def _cycles(self, folder: Path) -> int:
        """The DMA core's time from its first to its last read of the cycle counter.

        With fewer than two reads it is the whole run, start-up included.
        """
        report = folder / "perf.json"
        ending = self._tools.run(self._commands.trace, folder, report, _TRACE)
        require_ok(ending, "reading the trace", "crash")
        try:
            regions = TypeAdapter(list[_Region]).validate_json(report.read_bytes())
        except (FileNotFoundError, ValidationError):
            raise Failure("crash", "gen_trace.py wrote no list of timed regions") from None
        timed = regions[1:-1] or regions
        if not timed or timed[-1].end <= timed[0].start:
            raise Failure("crash", "the DMA core's trace covers 0 cycles")
        return timed[-1].end - timed[0].start
