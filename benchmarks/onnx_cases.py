"""ONNX's own operator tests through the compiler: `python -m benchmarks.onnx_cases [names]`.

It takes the cases on plain tensors that ONNX Runtime passes. A name is an operator's or a case's.
"""

import argparse
import pickle
import random
import sys
import warnings
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from benchmarks.batch_build import KINDS, Settings, judge_all
from benchmarks.onnx_reference import reference
from benchmarks.tables import print_table
from tiletune.system.files import replacing

_CACHE = Path(__file__).parents[1] / ".cache"
# The cases ask more of 16-bit floats than one rounding leaves, and more of zeros than f32 does.
_HALF_RELATIVE, _HALF_ABSOLUTE, _ABSOLUTE = 2e-3, 1e-3, 1e-6


@dataclass(frozen=True)
class OperatorCase:
    name: str
    model: onnx.ModelProto
    feed: dict
    expected: list
    relative: float
    absolute: float

    @property
    def operator(self):
        """None for a case of several nodes, such as an operator's function written out."""
        nodes = [x for x in self.model.graph.node if x.op_type != "Constant"]
        alone = len(nodes) <= 1 and "expanded" not in self.name
        return (nodes or self.model.graph.node)[0].op_type if alone else None


def all_cases():
    """ONNX takes long to make them, so they are kept."""
    path = _CACHE / f"onnx-{onnx.__version__}-cases-for-{onnxruntime.__version__}.pickle"
    if not path.exists():
        _CACHE.mkdir(exist_ok=True)
        with replacing(path) as draft:
            draft.write_bytes(pickle.dumps([vars(x) for x in _plain_cases() if _is_passed(x)]))
    return [OperatorCase(**fields) for fields in pickle.loads(path.read_bytes())]


def one_for_each_operator(cases):
    """The first by name, which is mostly the operator's plainest."""
    last_first = sorted(cases, key=lambda case: case.name, reverse=True)
    return list({case.operator: case for case in last_first if case.operator}.values())


def assert_expected(case, run):
    results = run(case.feed)
    if results is None:
        raise RuntimeError("the call is refused")
    for got, expected in zip(results, case.expected, strict=True):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape), (
            f"{got.dtype}{got.shape} where {expected.dtype}{expected.shape} is due"
        )
        if expected.dtype.kind in "biu":
            np.testing.assert_array_equal(got, expected)
            continue
        is_half = expected.itemsize == 2
        relative = case.relative + _HALF_RELATIVE * is_half
        absolute = max(case.absolute, _HALF_ABSOLUTE if is_half else _ABSOLUTE)
        np.testing.assert_allclose(got.astype(float), expected.astype(float), relative, absolute)


def _plain_cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        collected = collect_testcases(None)
    for case in collected:
        graph = case.model.graph
        if all(map(_is_plain, [*graph.input, *graph.output])):
            inputs, outputs = (list(map(_array, side)) for side in case.data_sets[0])
            feed = {x.name: array for x, array in zip(graph.input, inputs, strict=False)}
            yield OperatorCase(case.name, case.model, feed, outputs, case.rtol, case.atol)


def _is_plain(value):
    kind = value.type
    return kind.HasField("tensor_type") and kind.tensor_type.elem_type != onnx.TensorProto.STRING


def _array(x):
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)


def _is_passed(case):
    try:
        assert_expected(case, reference(case.model))
    except Exception:
        return False
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--sample", type=int, help="so many cases, drawn by --seed")
    parser.add_argument("--seed", type=int, default=0)
    Settings.add_options(parser)
    options = parser.parse_args()
    cases, names = all_cases(), set(options.names)
    if unknown := names - {name for x in cases for name in (x.name, x.operator)}:
        parser.error(f"no case or operator is named {', '.join(sorted(unknown))}")
    cases = [x for x in cases if not names or names & {x.name, x.operator}]
    if options.sample:
        cases = random.Random(options.seed).sample(cases, min(options.sample, len(cases)))
    cases.sort(key=lambda case: case.name)  # Neighbours have the most kernels in common.
    counts = Counter()
    for case, verdict in judge_all(cases, assert_expected, Settings.of(options), options.batch):
        counts[verdict.kind] += 1
        if verdict.kind != "right":
            print(f"{verdict.kind}: {case.name}: {verdict.detail}", flush=True)
    print(f"\nONNX {onnx.__version__}, ONNX Runtime {onnxruntime.__version__}\n")
    print_table(["cases", *KINDS], [[len(cases), *(counts[kind] for kind in KINDS)]])
    return int(counts["wrong"] > 0)


if __name__ == "__main__":
    sys.exit(main())
