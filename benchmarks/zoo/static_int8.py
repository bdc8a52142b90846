"""The zoo's convolutional models, quantized to static int8 by ONNX Runtime's own tool.

python -m benchmarks.zoo.static_int8 [MODEL...] [--threads 1,2]

Rounding moves their outputs too far for one tolerance. `compile` checks them layer by layer, and
the table gives each runtime's distance from the f32 model.
"""

import argparse
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx

from benchmarks.onnx_reference import reference
from benchmarks.tables import print_machine, print_table
from benchmarks.zoo import measuring
from benchmarks.zoo.catalog import MODELS, ZooModel
from benchmarks.zoo.origins import Origin
from tiletune.models.wording import duration_text
from tiletune.runtime import load


@dataclass(frozen=True)
class Quantized(Origin):
    """With a scale for each channel of the weights, and calibrated on the smallest sample."""

    original: ZooModel

    def fill(self, folder):
        from onnxruntime import quantization

        path = self.original.path()
        feeds = iter([self.original.samples(path)[0].feed])
        reader = type("Reader", (), {"get_next": lambda _: next(feeds, None)})()
        with tempfile.TemporaryDirectory() as scratch:
            prepared, model = Path(scratch) / "prepared.onnx", onnx.load(path)
            if model.opset_import[0].version < 13:  # Scales for each channel need that.
                model = onnx.version_converter.convert_version(model, 13)
            onnx.save(model, prepared)
            quantization.quant_pre_process(prepared, prepared, skip_symbolic_shape=True)
            quantization.quantize_static(
                prepared,
                folder / path.name,
                reader,
                per_channel=True,
                activation_type=quantization.QuantType.QUInt8,
            )


def distance(results, expected):
    return f"{np.linalg.norm(results[0] - expected[0]) / np.linalg.norm(expected[0]):.1%}"


def rows(name, threads, options):
    original = MODELS[name]
    model = replace(original, origin=Quantized(f"{name}-int8", original))
    module = measuring.built(model.origin.name, model.path(), threads, options.keep)
    samples = original.samples(original.path())
    exact, theirs = (reference(onnx.load(x.path()))(samples[0].feed) for x in (original, model))
    errors = [distance(x, exact) for x in ([load(module)(**samples[0].feed)], theirs)]
    for sample, race in zip(
        samples, measuring.raced(model, module, samples, threads, 1), strict=True
    ):
        leads = ", ".join(f"{x:.2f}x {peer}" for peer, x in race["speedups"].items())
        yield [name, threads, sample.name, duration_text(race["seconds"]), leads, *errors]
        errors = ["", ""]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["ocr-detector", "ocr-recogniser", "resnet50"])
    parser.add_argument("--threads", type=measuring.thread_counts, default=[1])
    parser.add_argument("--keep", action="store_true", help="use the modules of an earlier run")
    options = parser.parse_args()
    print_machine()
    header = ["model", "threads", "input", "tiletune", "over", "our error", "ONNX Runtime's"]
    pairs = ((name, threads) for threads in options.threads for name in options.names)
    print_table(header, (row for pair in pairs for row in rows(*pair, options)))


if __name__ == "__main__":
    main()
