"""Asks llvm-mca what a loop takes. It assumes that every load hits the first cache."""

import re
import shutil
import subprocess
from dataclasses import dataclass

_ITERATIONS = 100
_OLDEST_LLVM, _NEWEST_LLVM = 19, 30


@dataclass(frozen=True)
class Core:
    device: str
    """What the kernels are compiled for."""
    triple: str
    model: str
    """llvm-mca's."""
    stand_in: str = ""
    """Why the model is another core's, if it is."""


CORES = {
    "m1": Core(
        "apple-m1",
        "aarch64",
        "neoverse-v1",
        "LLVM simulates every Apple core as the A7 of 2013; the V1 has the M1's four vector pipes",
    ),
    "neoverse-n1": Core("neoverse-n1", "aarch64", "neoverse-n1"),
    "neoverse-v2": Core("neoverse-v2", "aarch64", "neoverse-v2"),
    "avx2": Core("x86-64-v3", "x86_64", "znver3", "it is one of many cores with AVX2"),
    "avx-512": Core(
        "icelake-server", "x86_64", "icelake-server", "it is one of many cores with AVX-512"
    ),
}


@dataclass(frozen=True)
class Simulated:
    cycles: float
    least_cycles: float
    """What the loop's multiplying instructions would take alone, if none waited for another."""

    @property
    def share_of_peak(self):
        return self.least_cycles / self.cycles


def find_llvm_mca():
    """The newest one and its version, or None. Older ones have no model of Neoverse V1."""
    names = [f"llvm-mca-{x}" for x in range(_NEWEST_LLVM, _OLDEST_LLVM - 1, -1)]
    for program in filter(None, map(shutil.which, [*names, "llvm-mca"])):
        version = int(re.search(r"version (\d+)", _output([program, "--version"]))[1])
        if version >= _OLDEST_LLVM:
            return program, version
    return None


def simulate(program, core, loops):
    if not loops:
        return []
    regions = [lines for loop in loops for lines in (loop.lines, loop.multiplications)]
    text = "".join("\n".join(["# LLVM-MCA-BEGIN", *x, "# LLVM-MCA-END\n"]) for x in regions)
    command = [program, f"-mtriple={core.triple}", f"-mcpu={core.model}"]
    command += [f"-iterations={_ITERATIONS}", "--all-views=false", "--summary-view"]
    report = _output(command, text)
    totals, bounds = (
        [float(x) for x in re.findall(rf"{name}: +([\d.]+)", report)]
        for name in ("Total Cycles", "Block RThroughput")
    )
    return [
        Simulated(total / _ITERATIONS, least)
        for total, least in zip(totals[::2], bounds[1::2], strict=True)
    ]


def _output(command, text=""):
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout
