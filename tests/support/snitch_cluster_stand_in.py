"""Stands in for snitch_cluster's make, verify.py and gen_trace.py: `python THIS_FILE ROLE …`.

The tile in M picks a failure, by FAILURES.
"""

import json
import sys
from pathlib import Path

KERNEL = Path("sw/kernels/blas/gemm_boundary")
TRACE = Path("logs/trace_hart_00008.dasm")
FAILURES = {
    9: ("compile-error", "building"),
    10: ("compile-error", "left no gemm_boundary.elf"),
    11: ("wrong-output", "not the product"),
    12: ("crash", "simulating"),
    13: ("crash", "no list of timed regions"),
}


def create(checkout):
    """Returns the variables that make tiletune call this file."""
    (checkout / KERNEL / "data").mkdir(parents=True)
    (checkout / KERNEL / "data/params.json").write_text("// The user's own.\n{m_tiles: 1}\n")
    this = f"'{sys.executable}' -S '{__file__}'"
    return {f"TILETUNE_SNITCH_GEMM_{role}": f"{this} {role}" for role in ROLES}


def build():
    params = json.loads((KERNEL / "data/params.json").read_text())
    tile = [params[x] // params[f"{x}_tiles"] for x in "mnk"]
    if tile[0] == 9:
        sys.exit("make: *** [gemm_boundary.elf] Error 1")
    if tile[0] != 10:
        (KERNEL / "build").mkdir(exist_ok=True)
        (KERNEL / "build/gemm_boundary.elf").write_text(json.dumps(tile))


def verify(program):
    m, *_ = json.loads(program.read_text())
    if m == 11:
        Path("results.csv").write_text("expected,actual\n1,2\n")
    if m in (11, 12):
        sys.exit(1)
    TRACE.parent.mkdir()
    TRACE.write_text(program.read_text())


def trace(report, source):
    m, n, k = json.loads(source.read_text())
    end = 2000 + 10_000 * m + 100 * n + k
    edges = [(10, 1999), (2000, 2500), (2501, end), (end + 1, end + 300)]
    regions = [{"start": x, "end": y, "cycles": y - x + 1} for x, y in edges]
    report.write_text("" if m == 13 else json.dumps(regions))


ROLES = {"BUILD": build, "VERIFY": verify, "TRACE": trace}

if __name__ == "__main__":
    role, *paths = sys.argv[1:]
    ROLES[role](*map(Path, paths))
