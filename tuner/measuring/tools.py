"""Runs compiled modules through IREE's command-line tools."""

import json
import subprocess
import tempfile
from collections.abc import Callable
from importlib.metadata import distribution
from pathlib import Path

import numpy as np

from .contest import Contest, Machine
from .tensors import DTYPES, Array

HOST_TOOLS = Path(str(distribution("iree-base-runtime").locate_file("iree/_runtime_libs")))
_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}


class ToolSession:
    """For GPUs and emulators, which the Python runtime cannot drive, and for profiles."""

    def __init__(self, machine: Machine, contest: Contest, inputs: list[Array], folder: Path):
        self._machine, self._contest = machine, contest
        self._folder = Path(tempfile.mkdtemp(dir=folder))
        self._inputs: list[str] = []
        names = {np.dtype(dtype): name for name, dtype in reversed(DTYPES.items())}
        for position, array in enumerate(inputs):
            array.tofile(self._folder / f"{position}.bin")
            shape = "x".join([*map(str, array.shape), names[array.dtype]])
            kind = f"{array.nbytes}xi8" if contest.as_bytes else shape
            self._inputs.append(f"--input={kind}=@{position}.bin")

    def outputs(self, module: Path) -> list[Array]:
        files = [self._folder / f"{i}.npy" for i in range(self._contest.results)]
        outputs = [f"--output=@{file.name}" for file in files]
        self._run("iree-run-module", module, self._contest.check_function, outputs)
        return [np.load(file) for file in files]

    def load(self, module: Path) -> Callable[[], float]:
        def run() -> float:
            report = json.loads(self._benchmark(module, 3, ["--benchmark_format=json"]))
            result = report["benchmarks"][0]
            return result["real_time"] * _SECONDS[result["time_unit"]]

        return run

    def profile(self, module: Path, runs: int) -> dict[str, float]:
        """Seconds that one run spends in each dispatch; empty if the runtime cannot tell."""
        flags = [
            "--device_profiling_mode=host-execution,executable-metadata",
            "--device_profiling_output=profile",
        ]
        try:
            self._benchmark(module, runs, flags)
            table = self._tool("iree-profile", ["dispatch", "--format=jsonl", "profile"])
        except (RuntimeError, OSError):
            return {}
        rows = [json.loads(line) for line in table.splitlines()]
        return {row["key"]: row["total_ns"] * 1e-9 / runs for row in rows if "total_ns" in row}

    def _benchmark(self, module: Path, runs: int, flags: list[str]) -> str:
        flags = [f"--benchmark_min_time={runs}x", *flags]
        return self._run("iree-benchmark-module", module, self._contest.time_function, flags)

    def _run(self, tool: str, module: Path, function: str, flags: list[str]) -> str:
        target = [
            f"--device={self._machine.driver}",
            f"--module={module}",
            f"--function={function}",
        ]
        return self._tool(tool, [*target, *self._machine.flags, *self._inputs, *flags])

    def _tool(self, tool: str, arguments: list[str]) -> str:
        command = [*self._machine.launcher, (self._machine.tools or HOST_TOOLS) / tool, *arguments]
        ended = subprocess.run(command, cwd=self._folder, capture_output=True, text=True)
        if ended.returncode:
            raise RuntimeError(f"{tool} exited with {ended.returncode}: {ended.stderr[-300:]}")
        return ended.stdout
