"""Stands in for Quidditch's cmake, ninja and simulator: `python THIS_FILE ROLE ARGUMENT`.

The tile in N picks a failure, by FAILURES. Every run is logged beside the checkout.
"""

import json
import os
import re
import signal
import sys
import time
from pathlib import Path

FAILURES = {
    8: "does not fit into L1",
    16: "Failed to translate",
    32: "building",
    48: "0 cycles",
    56: "SIGSEGV",
    64: "outputs differ",
    72: "time limit",
}
FLAKY = 80
CMAKE_LISTS = """iree_turbine(SRC fakeNN.py DST fakeNN.mlirbc M 1 N 2 K 3)
quidditch_module(SRC fakeNN.mlirbc DST fakenn FLAGS --iree-quidditch-time-disp=old)
quidditch_module(SRC fakeNN.mlirbc LLVM DST fakenn_llvm)
"""
PLACE = "<eval_with_key>.0 from venv/torch/fx/proxy_tensor.py:551 in wrapped:47:0"


def untranslated(operation, *shapes):
    """The warning that xDSL failed, which prints one core's kernel and names no dispatch."""
    types = [f"memref<{shape}xf64, strided<[1], offset: ?>>" for shape in shapes]
    return f"""{PLACE}: warning: Failed to translate kernel with xDSL
model.py:90:0: note: called from
{PLACE}: note: see current operation:
quidditch_snitch.memref.microkernel(<<UNKNOWN SSA VALUE>>) : {", ".join(types)} {{
  {operation} ins(%arg0, %arg1) outs(%arg2)
}}
{PLACE}: note: stderr:
Traceback (most recent call last):
"""


ACTIVATION = untranslated('linalg.generic {iterator_types = ["parallel"]}', 50, 50)


def untranslated_matmul(columns, depth):
    return untranslated("linalg.matmul_transpose_b", f"1x{depth}", f"{columns}x{depth}")


def create(checkout):
    """Returns the variables that make tiletune call this file."""
    for sample in ("fakeNN", "grapeFruit"):
        (checkout / "runtime/samples" / sample).mkdir(parents=True)
        (checkout / "runtime/samples" / sample / "CMakeLists.txt").write_text(CMAKE_LISTS)
    header = "".join(f"#define {letter}Dim 1\n" for letter in "mnk")
    (checkout / "runtime/samples/fakeNN/fakeNN_util.h").write_text(header)
    (checkout / "venv").mkdir()
    (checkout / "venv/pyvenv.cfg").write_text("")
    this = f"'{sys.executable}' -S '{__file__}'"
    roles = ("CONFIGURE", "BUILD", "SIMULATOR")
    return {f"TILETUNE_QUIDDITCH_{role}": f"{this} {role} {{checkout}}" for role in roles}


def configure(checkout):
    """Notes where the real one would install its packages."""
    if "VIRTUAL_ENV" not in os.environ:
        sys.exit("CMake Error: no virtual environment is active")
    first_on_path = os.environ["PATH"].split(os.pathsep)[0]
    checkout.with_suffix(".pip").write_text(json.dumps([os.environ["VIRTUAL_ENV"], first_on_path]))


def build(checkout):
    for sample, program in (("fakeNN", "FakeNN"), ("grapeFruit", "GrapeFruit")):
        text = (checkout / "runtime/samples" / sample / "CMakeLists.txt").read_text()
        if len(paths := re.findall(r"import-tiles=([^\s)]+)", text)) != 2:
            continue
        tiles = json.loads(Path(paths[0]).read_text())
        if program == "FakeNN":
            shape = "x".join(re.search(r"M (\d+) N (\d+) K (\d+)", text).groups())
            header = (checkout / "runtime/samples/fakeNN/fakeNN_util.h").read_text()
            assert "x".join(re.findall(r"\d+", header)) == shape and f"=fakenn{shape}" in text
            assert list(tiles) == [f"main$async_dispatch_0_matmul_transpose_b_{shape}_f64"]
        sizes = {name: [x[0] for x in scheme["tile-sizes"]] for name, scheme in tiles.items()}
        n = next(iter(sizes.values()))[1] if program == "FakeNN" else None
        if n == 32:
            sys.exit("ninja: build stopped: subcommand failed.")
        print(f"[1/2] Generating {sample}/module.h")
        if n == 8:
            print(f"{PLACE}: warning: \nkernel does not fit into L1 memory and cannot be compiled")
        if program == "GrapeFruit":
            print(ACTIVATION * 3)
        for _, columns, depth in sizes.values():
            if columns == 16:
                print(untranslated_matmul(columns // 8, depth))
        print(f"[2/2] Linking C executable {program}")
        (Path("runtime/samples") / sample).mkdir(parents=True, exist_ok=True)
        (Path("runtime/samples") / sample / program).write_text(json.dumps(sizes))


def simulate(checkout, program):
    sizes, log = json.loads(program.read_text()), checkout.with_suffix(".log")
    Path("logs").mkdir(exist_ok=True)
    earlier = log.read_text() if log.exists() else ""
    log.write_text(f"{earlier}{json.dumps(sizes)}\n")
    n = next(iter(sizes.values()))[1] if program.name == "FakeNN" else None
    if n == 56 or (n == FLAKY and json.dumps(sizes) not in earlier):
        os.kill(os.getpid(), signal.SIGSEGV)
    time.sleep(600 * (n == 72))
    print(
        "[fesvr] Wrote 36 bytes of bootrom\n[Tracer] Logging Hart 0 to logs/trace_hart_00000.dasm"
    )
    if program.name == "FakeNN":
        print("1.500000\n2.250000" if n != 64 else "1.500000\n0.000000")
    for name, (_, columns, depth) in sizes.items():
        cycles = (n != 48) * (9000 + 10 * columns + depth)
        print(f"dispatch {name.split('_')[2]}: {400_000 + cycles} - 400000 = {cycles}")
    print("\ncycles 1110431")


if __name__ == "__main__":
    role, *paths = sys.argv[1:]
    {"CONFIGURE": configure, "BUILD": build, "SIMULATOR": simulate}[role](*map(Path, paths))
