"""Runs compiled modules through IREE's command-line tools."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from importlib.metadata import distribution
from pathlib import Path

import numpy as np

from ...compiler.iree.dtypes import DTYPES
from ...runtime import topology
from ...runtime.buffers import stored_bytes
from ...runtime.device import Options, c_flags, calling
from ...system.machine import Machine
from .comparison import Comparison, Runnable
from .devices import options_of
from .profiles import Profile, TimedEvent, profiles_of
from .tensors import Array

HOST_TOOLS = Path(str(distribution("iree-base-runtime").locate_file("iree/_runtime_libs")))
_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}


def _pinning_flags(options: Options) -> list[str]:
    """Places the workers as `tiletune.runtime` does, where that gives each a core of its own."""
    places = topology.current().places(options.threads)
    if sys.platform != "linux" or not 1 < options.threads == len(set(places)):
        return []
    return [f"--task_topology_cpu_ids={','.join(str(min(cpus)) for cpus in places)}"]


class ToolSession:
    """For GPUs and emulators, which the Python runtime cannot drive, and for profiles."""

    def __init__(self, machine: Machine, comparison: Comparison, inputs: list[Array], folder: Path):
        self._machine, self._comparison = machine, comparison
        self._folder = Path(tempfile.mkdtemp(dir=folder))
        self._inputs: list[str] = []
        names = {np.dtype(dtype): name for name, dtype in reversed(DTYPES.items())}
        for position, array in enumerate(inputs):
            stored_bytes(array).tofile(self._folder / f"{position}.bin")
            shape = "x".join([*map(str, array.shape), names[array.dtype]])
            kind = f"{array.nbytes}xi8" if comparison.as_bytes else shape
            self._inputs.append(f"--input={kind}=@{position}.bin")

    def outputs(self, build: Runnable) -> list[Array]:
        files = [self._folder / f"{i}.npy" for i in range(self._comparison.results)]
        outputs = [f"--output=@{file.name}" for file in files]
        self._run("iree-run-module", build, self._comparison.check_function, outputs)
        return [np.load(file) for file in files]

    def load(self, build: Runnable) -> Callable[[], float]:
        def run() -> float:
            report = json.loads(self._benchmark(build, 3, ["--benchmark_format=json"]))
            result = report["benchmarks"][0]
            return result["real_time"] * _SECONDS[result["time_unit"]]

        return run

    def profiles(self, build: Runnable, runs: int) -> list[Profile]:
        """Returns none if the runtime cannot tell."""
        options = options_of(build.runtime) if build.runtime else Options(1)
        flags = [
            "--device_profiling_mode=host-execution,executable-metadata",
            "--device_profiling_output=profile",
            *_pinning_flags(options),
        ]
        try:
            with calling(options):
                self._benchmark(build, runs, flags)
            table = self._tool(
                "iree-profile", ["dispatch", "--format=jsonl", "--dispatch_events", "profile"]
            )
        except (RuntimeError, OSError):
            return []
        rows = (row for row in map(json.loads, table.splitlines()) if "start_host_time_ns" in row)
        events = [
            TimedEvent(x["start_host_time_ns"] * 1e-9, x["end_host_time_ns"] * 1e-9, x["key"])
            for x in rows
        ]
        return profiles_of(events, runs)

    def _benchmark(self, build: Runnable, runs: int, flags: list[str]) -> str:
        flags = [f"--benchmark_min_time={runs}x", *flags]
        return self._run("iree-benchmark-module", build, self._comparison.time_function, flags)

    def _run(self, tool: str, build: Runnable, function: str, flags: list[str]) -> str:
        device = [f"--device={self._machine.driver}", *self._machine.flags]
        if build.runtime:
            device = c_flags(options_of(build.runtime))
        target = [f"--module={build.module}", f"--function={function}{build.suffix}"]
        return self._tool(tool, [*device, *target, *self._inputs, *flags])

    def _tool(self, tool: str, arguments: list[str]) -> str:
        command = [*self._machine.launcher, (self._machine.tools or HOST_TOOLS) / tool, *arguments]
        ended = subprocess.run(command, cwd=self._folder, capture_output=True, text=True)
        if ended.returncode:
            raise RuntimeError(f"{tool} exited with {ended.returncode}: {ended.stderr[-300:]}")
        return ended.stdout
