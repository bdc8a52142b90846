"""Random graphs against ONNX Runtime: `python -m benchmarks.random_graphs [--count N] [seeds]`."""

import argparse
import sys
from collections import Counter

import onnx
import onnx.printer

from benchmarks.batch_build import KINDS, Settings, judge_all
from benchmarks.random_graphs.drawing import draw
from benchmarks.random_graphs.judging import assert_right
from benchmarks.tables import print_table

_MOST_PRINTED_ELEMENTS = 8


def text_of(model):
    """Weights appear as inputs, without their numbers."""
    shown = onnx.ModelProto()
    shown.CopyFrom(model)
    del shown.graph.initializer[:]
    for x in model.graph.initializer:
        if onnx.numpy_helper.to_array(x).size <= _MOST_PRINTED_ELEMENTS:
            shown.graph.initializer.append(x)
        else:
            shown.graph.input.append(
                onnx.helper.make_tensor_value_info(x.name, x.data_type, x.dims)
            )
    return onnx.printer.to_text(shown)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, help="only these graphs")
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0, help="that of the first graph")
    Settings.add_options(parser)
    options = parser.parse_args()
    graphs = list(map(draw, options.seeds or range(options.seed, options.seed + options.count)))
    counts = Counter()
    for graph, verdict in judge_all(graphs, assert_right, Settings.of(options), options.batch):
        counts[verdict.kind] += 1
        if verdict.kind != "right":
            print(f"{verdict.kind}: graph {graph.seed}: {verdict.detail}")
            print(text_of(graph.model), end="\n\n", flush=True)
    feeds = sum(len(x.feeds) + len(x.spoiled_feeds) + len(x.empty_feeds) for x in graphs)
    print_table(["graphs", "feeds", *KINDS], [[len(graphs), feeds, *(counts[x] for x in KINDS)]])
    return int(counts["wrong"] + counts["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
