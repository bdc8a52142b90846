"""What `tiletune.runtime` costs: its import, one call, memory over many calls, and the exit."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import psutil

from benchmarks.tables import print_machine, print_table
from tiletune.models.wording import threads_text
from tiletune.runtime import Options, load
from tiletune.tuner.api import Tuner, model_file

CALLS = 10_000
TINY = """func.func @main(%x: tensor<?x16xf32>) -> tensor<?x16xf32> {
  %y = arith.addf %x, %x : tensor<?x16xf32>
  return %y : tensor<?x16xf32> }"""
IMPORT = """import time; start = time.perf_counter(); import tiletune.runtime
print(time.perf_counter() - start)"""
EXIT = """import sys, numpy; from tiletune.runtime import Options, load
model = load(sys.argv[1], options=Options(2)); kept = model(numpy.ones((4, 16), "f"))"""


def python(script, *arguments):
    command = [sys.executable, "-P", "-c", script, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def call_seconds(model):
    """The whole call, with IREE's own part, which bounds the overhead from above."""
    x, times = np.ones((4, 16), np.float32), []
    for _ in range(CALLS):
        start = time.perf_counter()
        model(x)
        times.append(time.perf_counter() - start)
    return median(times)


def growth_bytes(model, rows):
    """Of the resident memory over the calls, after a tenth as many to settle."""
    x, sizes = np.ones((max(rows), 16), np.float32), np.random.default_rng(0)
    for count in (CALLS // 10, CALLS):
        before = psutil.Process().memory_info().rss
        for size in sizes.choice(rows, count):
            model(x[:size])
    return psutil.Process().memory_info().rss - before


def figures(module):
    yield "import", f"{median(float(python(IMPORT).stdout) for _ in range(7)):.2f} s"
    yield "a call of a tiny model, as compiled", f"{call_seconds(load(module)) * 1e6:.0f} µs"
    for threads in (1, 2):
        model, on = load(module, options=Options(threads)), threads_text(threads)
        yield f"a call of a tiny model, {on}", f"{call_seconds(model) * 1e6:.0f} µs"
        for name, rows in (("one size", [4096]), ("varying sizes", range(1, 4097))):
            growth = growth_bytes(model, rows)
            yield f"memory over {CALLS:,} calls, {name}, {on}", f"{growth / 1e6:+.1f} MB"
    ended = python(EXIT, module)
    yield "exit", f"code {ended.returncode}, {len(ended.stderr.splitlines())} lines on stderr"


def main():
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        source, module = Path(folder) / "tiny.mlir", Path(folder) / "tiny.vmfb"
        source.write_text(TINY)
        Tuner().compile(model_file(source), module)
        print_table(["what", "measured"], figures(module))


if __name__ == "__main__":
    main()
