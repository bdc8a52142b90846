"""Races seeded models, as compiled for all cores, against their own one-thread builds."""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper, parser

from benchmarks.tables import print_machine, print_table
from benchmarks.whole_models import held
from tiletune.models.typical import Case
from tiletune.runtime import load
from tiletune.system import host
from tiletune.tuner.api import Tuner, model_file
from tiletune.tuner.measuring.race import Entrant, Race

DENSE = "t{i} = MatMul(x{i}, w{i}) x{next} = Tanh(t{i})"
NORMED = "t{i} = MatMul(x{i}, w{i}) x{next} = LayerNormalization(t{i}, scale)"
CONVOLUTION = "t{i} = Conv<pads=[1,1,1,1]>(x{i}, w{i}) x{next} = Relu(t{i})"
# A layer, how many of them, the shape of each one's weights, and that of the input after `batch`.
CHAINS = {
    "1 dense layer of 96": (DENSE, 1, (96, 96), (96,)),
    "4 dense layers of 640": (DENSE, 4, (640, 640), (640,)),
    "40 normed layers of 160": (NORMED, 40, (160, 160), (160,)),
    "6 convolutions of 24 on 10x10": (CONVOLUTION, 6, (24, 24, 3, 3), (24, 10, 10)),
}
BATCHES = (1, 4, 16, 64, 256, 1024, 4096)


def write_chain(name, path):
    layer, count, weights, shape = CHAINS[name]
    nodes = " ".join(layer.format(i=i, next=i + 1) for i in range(count))
    kind = f"float[batch,{','.join(map(str, shape))}]"
    header = '<ir_version: 8, opset_import: ["": 17]>'
    model = parser.parse_model(f"{header} main ({kind} x0) => ({kind} x{count}) {{ {nodes} }}")
    random, deviation = np.random.default_rng(0), np.prod(weights[1:]) ** -0.5
    constants = {f"w{i}": random.normal(0, deviation, weights) for i in range(count)}
    constants |= {"scale": np.ones(shape[-1])} if "scale" in layer else {}
    for label, values in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), label))
    onnx.save(model, path)


def built(file, threads, folder):
    tuner, module = Tuner(threads=threads, db=f"{folder}/db"), folder / f"{threads}.vmfb"
    tuner.compile(file, module, auto_tiles="auto")
    return Entrant(module=module, options=load(module).options)


def row(name, options, folder):
    """Each cell has the speed-up as compiled, and after it the one that threads would give."""
    write_chain(name, folder / "chain.onnx")
    file = model_file(folder / "chain.onnx", typical={"batch": (4, 256, 1024)})
    alone, ours = (built(file, x, folder) for x in (1, options.threads))
    always = replace(ours.options, threads=options.threads, one_thread_elements=())
    yield name
    for batch in BATCHES:
        race = Race(
            tuned=ours,
            default=alone,
            inputs={},
            sizes=Case(by_place={"arg0.0": batch}),
            threads=options.threads,
            seed=0,
            seconds=options.seconds,
        )
        result = held(race)[0]
        cell = f"{result.others[0].timing.speedup:.2f}x"
        if result.tuned.settings == "1 thread":
            forced = race.model_copy(update={"tuned": Entrant(module=ours.module, options=always)})
            cell += f" ({held(forced)[0].others[0].timing.speedup:.2f}x)"
        yield cell


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--threads", type=int, default=host.cores())
    arguments.add_argument("--seconds", type=float, default=2, help="how long each race lasts")
    options = arguments.parse_args()

    def rows():
        for name in CHAINS:
            with tempfile.TemporaryDirectory() as folder:
                yield list(row(name, options, Path(folder)))

    print_machine()
    print_table(["model", *(f"batch {batch}" for batch in BATCHES)], rows())


if __name__ == "__main__":
    main()
