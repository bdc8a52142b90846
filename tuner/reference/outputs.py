"""The child process that compares a module's outputs with the reference's: `python -m … FILE`."""

import sys
from collections.abc import Mapping
from pathlib import Path

from ...runtime import CallError, Options, load
from ...runtime.buffers import Array
from ..measuring.race import difference
from .closeness import first_mismatch
from .messages import Arrays, Finding, Findings, RunRequest, Sample


def first_call(
    module: Path, options: Options, inputs: Mapping[str, Array]
) -> tuple[list[str], list[Array]]:
    """The outputs' names and values, on a fresh load: only that one's noise is known."""
    model = load(module, options=options)
    results = model(*inputs.values())
    return [x.name for x in model.outputs], [results] if len(model.outputs) == 1 else list(results)


def _finding(request: RunRequest, sample: Sample) -> Finding:
    arrays = Arrays.of(sample)
    try:
        names, outputs = first_call(request.module, request.options, arrays.inputs)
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
    findings = tuple(_finding(asked, sample) for sample in asked.samples)
    print(f"\n{Findings(findings=findings).model_dump_json()}")
