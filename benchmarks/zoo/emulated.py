"""The zoo's builds for Arm under QEMU, and for Apple's GPU on lavapipe. Nothing is timed.

python -m benchmarks.zoo.emulated neoverse-n1|neoverse-v1|apple-m1|apple-m1-gpu [MODEL...]

Each runs on its smallest real input, and is compared with ONNX Runtime. The GPU gets that input's
sizes as fixed ones, and is built for lavapipe's SIMD groups of 8, where Apple's have 32. QEMU has
no i8mm for the N1. Lavapipe silently ends a thread's loops after 65,535 turns in all, which makes
basic-pitch wrong there.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx

from benchmarks.onnx_reference import reference
from benchmarks.tables import print_table
from benchmarks.zoo import measuring
from benchmarks.zoo.catalog import MODELS
from tiletune.models.errors import TiletuneError
from tiletune.models.gpu.hardware import DEVICES
from tiletune.models.platform import PartialPlatform
from tiletune.tuner.api import Tuner, model_file

_GPU = "apple-m1-gpu"
_QEMU_CORES = {"neoverse-n1": "neoverse-n1", "neoverse-v1": "max", "apple-m1": "max"}


def tuner_for(device):
    if device != _GPU:
        return Tuner("apple-m1" if device == "apple-m1" else "cpu", device, threads=1)
    hardware = DEVICES["apple-m1"].to_json() | {"simd_width": 8}
    return Tuner(
        like=PartialPlatform(target=_GPU, device="apple-m1", hardware=hardware), emulate=True
    )


def run(module, function, device, feed, outputs, seconds):
    emulating = Tuner(_GPU if device == _GPU else "apple-m1", emulate=True)
    machine, folder = emulating.target.backend.machine(), module.parent
    launcher = machine.launcher if device == _GPU else [*machine.launcher[:-1], _QEMU_CORES[device]]
    command = [
        *launcher,
        machine.tools / "iree-run-module",
        f"--device={machine.driver}",
        *machine.flags,
    ]
    command += [f"--module={module}", f"--function={function}"]
    for i, array in enumerate(feed):
        np.save(path := folder / f"input{i}.npy", array)
        command.append(f"--input=@{path}")
    paths = [folder / f"output{i}.npy" for i in range(outputs)]
    command += [f"--output=@{path}" for path in paths]
    subprocess.run(command, check=True, capture_output=True, text=True, timeout=seconds)
    return [np.load(path) for path in paths]


def compiles_for_apple(file, module):
    try:
        Tuner(_GPU).compile(file, module, auto_tiles="scyc", check=False)
    except TiletuneError:
        return False
    return True


def outcome(name, device, folder, seconds):
    model = MODELS[name]
    tuner = tuner_for(device)
    sample = next(x for x in model.samples(model.path()) if x.role == "size")
    with tuner.builds(model_file(model.path())) as builds:
        interface, function = builds.source.interface(None), builds.source.entry(None).name
    dims = measuring.sizes_of(interface.inputs, sample) if device == _GPU else {}
    file, module = model_file(model.path(), dims=dims), folder / "model.vmfb"
    try:
        tuner.compile(file, module, auto_tiles="scyc", check=False)
        feed = [sample.feed[x.name] for x in interface.inputs]
        results = run(module, function, device, feed, len(interface.outputs), seconds)
    except TiletuneError as error:
        if device == _GPU and compiles_for_apple(file, module):
            return "compiles, but not for groups of 8"
        return f"does not compile: {str(error)[:200]}"
    except subprocess.TimeoutExpired:
        return f"compiles; no answer in {seconds} s"
    except subprocess.CalledProcessError as error:
        return f"compiles; its run fails: {' '.join(error.stderr.split())[:200]}"
    expected = reference(onnx.load(model.path()))(sample.feed)
    error = measuring.difference_of(model, results, expected)
    if error is None:
        return "WRONG in its shapes or its NaNs"
    return f"{'right' if error <= model.tolerance else 'WRONG'}, within {error:.0e}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=[*_QEMU_CORES, _GPU])
    parser.add_argument("names", nargs="*", default=list(MODELS))
    parser.add_argument("--seconds", type=int, default=60, help="that a run may take")
    options = parser.parse_args()

    def rows():
        for name in options.names:
            with tempfile.TemporaryDirectory() as folder:
                yield [name, outcome(name, options.device, Path(folder), options.seconds)]

    print_table(["model", f"{options.device}, emulated"], rows())


if __name__ == "__main__":
    main()
