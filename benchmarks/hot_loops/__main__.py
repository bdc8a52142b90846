"""Lists the kernels' multiplying inner loops: `python -m benchmarks.hot_loops [names]`.

Nothing runs, so any machine can judge the code of any other. Each kernel has the scheme that the
cost model ranks first. Dispatches that IREE generates are left out.

The peak is that of a loop's multiplying instructions alone. A loop that mostly does other work, as
a softmax or an epilogue does, is listed too, and has a low share by nature.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.hot_loops.assembly import assembly, multiplying_loops
from benchmarks.hot_loops.layers import LAYERS, save_layer
from benchmarks.hot_loops.simulation import CORES, find_llvm_mca, simulate
from benchmarks.hot_loops.summary import print_summary
from benchmarks.tables import print_table
from benchmarks.zoo.catalog import MODELS
from benchmarks.zoo.origins import Unavailable
from tiletune.compiler.kernels.ranking import ranked
from tiletune.tuner.api import Tuner, model_file

_HEADER = [
    *("model", "kernel", "tile", "multiplies", "of instructions", "stack accesses"),
    *("products a cycle, simulated", "share of the peak, simulated"),
]


def tuner_for(core):
    target = "apple-m1" if core.device.startswith("apple") else "cpu"
    return Tuner(target, core.device, threads=1)


def kernels_of(tuner, path):
    """Each kernel once, with its first scheme."""
    signatures = [x.signature for x in tuner.inspect(model_file(path), ["kernels"])]
    kernels = dict.fromkeys(x.kernel for x in signatures if x and x.kernel)
    return [(x, ranked(x, tuner.target.backend.processor)[0]) for x in kernels]


def loops_of(paths, core):
    """Each loop, with the name of the first model that has it, its kernel and its scheme."""
    tuner, names = tuner_for(core), {}
    for name, path in paths.items():
        names |= {pair: name for pair in kernels_of(tuner, path) if pair not in names}
    functions = assembly(list(names), tuner.target.backend) if names else []
    return [
        (name, kernel, scheme, loop)
        for ((kernel, scheme), name), lines in zip(names.items(), functions, strict=True)
        for loop in multiplying_loops(lines)
    ]


def row(name, kernel, scheme, loop, simulated):
    return [
        *(name, kernel.text, f"{scheme.tile_rows}x{scheme.tile_columns}"),
        f"{len(loop.multiplications)} {loop.instruction}",
        *(len(loop.lines), loop.stack_accesses),
        *(f"{loop.products / simulated.cycles:.1f}", f"{simulated.share_of_peak:.0%}"),
    ]


def path_of(name, folder):
    return MODELS[name].path() if name in MODELS else save_layer(name, folder / f"{name}.onnx")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    known = f"seeded layers: {', '.join(LAYERS)}; the zoo's models: {', '.join(MODELS)}"
    parser.add_argument("names", nargs="*", help=f"by default all {known}")
    parser.add_argument("--core", action="append", choices=CORES, help="by default all")
    parser.add_argument("--assembly", type=Path, help="write the loops' instructions here")
    options = parser.parse_args()
    if unknown := set(options.names) - {*LAYERS, *MODELS}:
        parser.error(f"there is no {', '.join(sorted(unknown))}; there are {known}")
    if not (found := find_llvm_mca()):
        return "this needs llvm-mca 19 or later, which Debian has in llvm-22"
    (program, version), listings = found, []
    print(f"Every speed below is simulated, by llvm-mca {version}. Nothing ran or was timed.\n")
    with tempfile.TemporaryDirectory() as folder:
        try:
            paths = {name: path_of(name, Path(folder)) for name in options.names or LAYERS}
        except Unavailable as error:
            return str(error)
        for title in options.core or CORES:
            core = CORES[title]
            note = f", a stand-in: {core.stand_in}" if core.stand_in else ""
            print(f"### {title}\n\nCode for {core.device}, on the model of {core.model}{note}.\n")
            loops = loops_of(paths, core)
            figures = simulate(program, core, [loop for *_, loop in loops])
            found = [(*x, own) for x, own in zip(loops, figures, strict=True)]
            print_table(_HEADER, (row(*x) for x in found))
            print_summary(found)
            listings += ["\n".join([f"{title}: {x.text}", *loop.lines]) for _, x, _, loop in loops]
    if options.assembly:
        options.assembly.write_text("\n\n".join(listings))
    return 0


if __name__ == "__main__":
    sys.exit(main())
