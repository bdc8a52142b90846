"""The child process that tells a fault from rounding, layer by layer: `python -m … FILE`.

The reference goes through the model, and wherever our module stored a tensor, it compares that and
goes on from ours. So no error is carried from one layer to the next.
"""

import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...runtime import load
from ...runtime.buffers import Array
from ..measuring.tensors import relative_error
from .closeness import OF_LAYERS, first_mismatch, mismatch
from .engines import NotComputed, Rejected
from .messages import Arrays, Finding, Findings, LayerRequest
from .outputs import first_call
from .segments import Segment
from .stepping import Key, NodeRun, Stepper, Tensors

_NOISE_FACTOR = 3
"""Two builds whose roundings differ are about equally far from the reference."""
_MOST_STORED_BYTES = 2**31
"""All tensors of a call are in memory at once."""


class Walk:
    """One call of the reference."""

    def __init__(self, stepper: Stepper, rounds_inputs: bool, feed: dict[str, Array]) -> None:
        self._stepper, self._rounds_inputs, self._feed = stepper, rounds_inputs, feed
        self._tensors = Tensors(rounds_inputs=rounds_inputs)
        self._makers = dict[Key, tuple[int, NodeRun]]()
        self._varying = {(0, name) for name in feed}

    def first_fault(
        self, stored: dict[str, tuple[str, Array]], outputs: dict[str, Array]
    ) -> Finding | None:
        """`stored` has the name of our layer and our value, by the tensor's name."""
        tensors = self._tensors
        for position, step in enumerate(self._stepper.steps(self._feed, tensors)):
            results = list(filter(None, step.outputs))
            self._makers |= dict.fromkeys(results, (position, step))
            if step.node.op_type.startswith("Random") or self._varying.intersection(step.reads):
                self._varying.update(results)
            for key in results:
                (graph, name), wanted = key, tensors.live[key]
                layer, ours = stored.get(name, (step.node.name, None))
                is_output = graph == 0 and name in outputs
                if (ours := outputs[name] if is_output else ours) is not None:
                    if detail := self._compared(key, ours, wanted, is_output):
                        return Finding(status="fault", layer=layer, detail=detail)
                elif step.node.op_type in ("Shape", "Size", "Constant"):
                    tensors.kept[key] = wanted
        return None

    def _compared(self, key: Key, ours: Array, wanted: Array, exact_shape: bool) -> str | None:
        """Puts our value in the reference's place, or says what is wrong with it."""
        got = ours if exact_shape or ours.size != wanted.size else ours.reshape(wanted.shape)
        if (detail := mismatch(got, wanted, OF_LAYERS)) is None:
            self._tensors.kept[key] = got.astype(wanted.dtype, copy=False)
            return None
        segment = self._segment(key)
        if (explained := segment.explains(ours, exact_shape)) is not None:
            self._tensors.kept[key] = explained
            return None
        varying = (x for x in segment.steps if self._varying.intersection(x.outputs))
        operators = ", ".join(dict.fromkeys(x.node.op_type for x in varying)) or "constants"
        return f"its result {key[1]} (of {operators}) {detail}"

    def _segment(self, result: Key) -> Segment:
        kept, steps, given = self._tensors.kept, dict[int, NodeRun](), dict[Key, Any]()
        pending = [result]
        while pending:
            if (key := pending.pop()) in kept:
                given[key] = kept[key]
            elif (maker := self._makers[key])[0] not in steps:
                steps[maker[0]] = maker[1]
                pending += maker[1].reads
        ordered = [steps[position] for position in sorted(steps)]
        return Segment(self._stepper, ordered, result, given, self._varying, self._rounds_inputs)


def _finding(
    request: LayerRequest, stepper: Stepper, arrays: Arrays, results: list[Array]
) -> Finding:
    """`results` are those of the build that gives out its tensors."""
    names, shipped = first_call(load(request.module, options=request.options), arrays.inputs)
    outputs, definitions = results[: len(names)], _definitions(stepper.model.graph)
    stored = {
        x.name: (x.layer, array)
        for x, result in zip(request.exposed, results[len(names) :], strict=True)
        if definitions[x.name] == 1 and (array := x.in_order(result)) is not None
    }
    try:
        walk = Walk(stepper, request.rounds_inputs, arrays.inputs)
        fault = walk.first_fault(stored, dict(zip(names, outputs, strict=True)))
    except (Rejected, NotComputed) as error:
        return Finding(status="fault", detail=f"on our values the reference stops at {error}")
    if fault or (detail := first_mismatch(names, shipped, outputs)) is None:
        return fault or Finding(status="agrees")
    # IREE fuses other layers once their results are outputs, and so rounds otherwise.
    noise = _distance(outputs, arrays.outputs)
    if not request.same_code and _distance(shipped, arrays.outputs) <= _NOISE_FACTOR * noise:
        return Finding(status="agrees")
    quantizes = any("Quantize" in x.op_type or "QLinear" in x.op_type for x in stepper.nodes())
    return Finding(
        status="undecided" if quantizes and not request.same_code else "fault",
        detail=f"its layers are right in a build that stores their results, but {detail}",
    )


def _distance(outputs: Sequence[Array], references: Sequence[Array]) -> float:
    pairs = list(zip(outputs, references, strict=True))
    if any(x.shape != y.shape for x, y in pairs):
        return float("nan")
    return float(np.max([0, *(relative_error(x, y) for x, y in pairs if not np.array_equal(x, y))]))


def _definitions(graph: Any) -> Counter[str]:
    """How often one call can define each name. Sibling graphs may use the same ones."""
    counts = Counter[str]()
    for node in graph.node:
        counts.update(node.output)
        sides = Counter[str]()
        for attribute in node.attribute:
            sides |= _definitions(attribute.g)
        counts.update(sides)
    return counts


def main(request: LayerRequest) -> Findings:
    """The samples grow. Once one has shown that rounding alone moves the outputs, those that would
    fill the memory are left out."""
    stepper, findings, growth = Stepper(request.file), list[Finding](), 0.0
    for sample in request.samples:
        size = sample.arrays.stat().st_size
        if growth * size > _MOST_STORED_BYTES:
            detail = "rounding moves its outputs, and its layers are too large to compare"
            findings.append(Finding(status="undecided", detail=detail))
            continue
        arrays = Arrays.of(sample)
        results = first_call(load(request.exposing_module, options=request.options), arrays.inputs)[
            1
        ]
        growth = sum(x.nbytes for x in results) / size
        findings.append(_finding(request, stepper, arrays, results))
        del results
        if findings[-1].status == "fault":
            break
    return Findings(findings=tuple(findings))


if __name__ == "__main__":
    asked = LayerRequest.model_validate_json(Path(sys.argv[1]).read_bytes())
    print(f"\n{main(asked).model_dump_json()}")
