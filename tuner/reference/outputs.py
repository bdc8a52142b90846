"""The child process that compares a module's outputs with the reference's: `python -m … FILE`."""

import sys
from collections.abc import Mapping
from pathlib import Path

from ...runtime import CallError, Model, load
from ...runtime.buffers import Array
from ..measuring.race import difference
from .closeness import first_mismatch
from .messages import Arrays, Finding, Findings, RunRequest, Sample


def first_call(loaded: Model, inputs: Mapping[str, Array]) -> tuple[list[str], list[Array]]:
    """The outputs' names and values, from a twin: only a first call's noise is known."""
    model = loaded.twin()
    results = model(*inputs.values())
    return [x.name for x in model.outputs], [results] if len(model.outputs) == 1 else list(results)


def _finding(model: Model, sample: Sample) -> Finding:
    arrays = Arrays.of(sample)
    try:
        names, outputs = first_call(model, arrays.inputs)
    except CallError as error:
        status = "fault" if sample.answer == "due" else "refused"
        return Finding(status=status, detail=f"the call fails: {error}")
    if sample.answer == "error":
        return Finding(status="fault", detail=f"it answers where an error is due: {sample.refusal}")
    detail = first_mismatch(names, outputs, arrays.outputs)
    found = difference(outputs, arrays.outputs)
    return Finding(status="differs" if detail else "agrees", detail=detail, difference=found)


if __name__ == "__main__":
    asked = RunRequest.model_validate_json(Path(sys.argv[1]).read_bytes())
    built = load(asked.module, options=asked.options)
    findings = tuple(_finding(built, sample) for sample in asked.samples)
    print(f"\n{Findings(findings=findings).model_dump_json()}")
