"""The form that starts a job: its fields, what they ask for, and errors in the form's words."""

import json
import re
from pathlib import PurePath
from typing import Any, Self, cast

from fastapi import UploadFile
from pydantic import BaseModel, ValidationError

from ...compiler.graph.declared import places_of
from ...compiler.size_roles import usual_values
from ...db.tables import Job, Upload
from ...models.errors import BadInput
from ...models.spelling import dims_of, typical_of
from ...models.typical import typical_words
from ...models.values import Json
from ...models.wire import NewJob
from ...tuner.jobs.request import JobRequest
from ..state import Service
from ..upload_inputs import UploadInputs
from ..uploads import inputs_of, require_models_accepted

ACCEPTED = (
    "The form takes ONNX (.onnx), or MLIR as text or bytecode. From PyTorch, export with "
    'torch.onnx.export(model, inputs, "model.onnx", external_data=False); '
    "from TensorFlow or Keras, with tf2onnx."
)
_MODEL_ENDINGS = (".onnx", ".mlir", ".mlirbc")
# A size's name may hold spaces and commas, as `past + 1` and `max(a, b)` do.
_NAME = r"[^\s,;=][^=]*=\s*"
_LABELS = {
    "signatures": "Signatures",
    "target": "Target",
    "budget_s": "Budget in seconds",
    "trials": "Trials a dispatch",
    "threads": "Threads",
    "function": "Function",
    "dims": "Dynamic sizes",
    "typical": "Typical sizes",
}


class JobForm(BaseModel):
    """All text, so that a mistake comes back in the form as it was typed."""

    file: UploadFile | str = ""
    model: str = ""
    """The id of the file that was chosen before: a browser cannot fill a file's field again."""
    signatures: str = ""
    target: str = "cpu"
    function: str = ""
    dims: str = ""
    typical: str = ""
    threads: str = ""
    budget_s: str = ""
    trials: str = ""
    search_on: str = ""

    @classmethod
    def of_job(cls, job: Job) -> Self:
        """The form as it would be filled in to start this job."""
        asked = JobRequest.model_validate(job.request)
        model, effort = asked.model, asked.effort
        names = [dispatch.name for dispatch in asked.dispatches if dispatch.name]
        signatures = [d.signature.to_json() for d in asked.dispatches if d.signature]
        return cls(
            model=model.path.name if model and model.untrusted else "",
            signatures="\n".join(names)
            if len(names) == len(signatures)
            else json.dumps(signatures),
            target=asked.platform.target,
            function=(model.function or "") if model else "",
            dims=", ".join(f"{name}={size}" for name, size in model.dims.items()) if model else "",
            typical=" ".join(typical_words(model.typical)) if model else "",
            threads=str(asked.platform.threads),
            budget_s=f"{effort.budget_s:g}" if effort.budget_s else "",
            trials=str(effort.trials or ""),
        )

    def new_job(self) -> NewJob:
        if bool(self.model) == bool(self.signatures.strip()):
            both = "Give a model or signatures, not both: clear one of them."
            raise BadInput(both if self.model else "Choose a model, or paste signatures.")
        typed = self.model_dump(exclude={"file", "signatures", "dims", "typical"})
        fields: Json = {name: text.strip() for name, text in typed.items() if text.strip()}
        fields["dims"] = dims_of(re.findall(_NAME + r"[^\s,;]*|[^\s,;]+", self.dims))
        lists = re.findall(_NAME + r"(?:\d+(?:\s*,\s*\d+\b)*|[^\s,;]*)|[^\s,;]+", self.typical)
        fields["typical"] = typical_of(lists)
        if not self.model:
            fields["signatures"] = _pasted(self.signatures.strip())
        try:
            return NewJob.model_validate(fields)
        except ValidationError as error:
            raise BadInput(_first_problem(error)) from None


def tunable_inputs(service: Service, upload: Upload) -> UploadInputs:
    """Refuses a file that is no model, and a model that no job could read."""
    require_models_accepted(service)
    inputs = inputs_of(service, upload)
    if inputs.unreadable:
        is_named_as_one = PurePath(upload.name).suffix.lower() in _MODEL_ENDINGS
        cause = f": {inputs.unreadable}" if is_named_as_one else ""
        raise BadInput(f"{upload.name} cannot be read as a model{cause}. {ACCEPTED}")
    if inputs.refusal:
        raise BadInput(f"{upload.name}: {inputs.refusal}")
    return inputs


def size_hints(inputs: UploadInputs) -> Json:
    """What the form says of a model's dynamic sizes, and an example for each of their fields."""
    functions = inputs.by_function
    names = {x: ", ".join(dict.fromkeys(places_of(functions[x]).values())) for x in functions}
    if len(functions) > 1:
        each = " ".join(f"Function {x} has {names[x] or 'none'}." for x in functions)
        return {"sizes": each, "dims": "", "typical": ""}
    usual = usual_values(next(iter(functions.values()), ()), {})
    return {
        "sizes": f"This model has {''.join(names.values()) or 'none'}.",
        "dims": ", ".join(f"{name}={sizes[0]}" for name, sizes in usual.items()),
        "typical": " ".join(typical_words(usual)),
    }


def _first_problem(error: ValidationError) -> str:
    first = error.errors()[0]
    field, *inside = first["loc"]
    place = [_LABELS.get(str(field), str(field))]
    if field == "signatures" and inside:
        place.append(f"item {int(inside.pop(0)) + 1}")
    # Pydantic also lists the member of a union that it tried, in brackets.
    if path := ".".join(str(part) for part in inside if "[" not in str(part)):
        place.append(path)
    message = first["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if first["type"] == "string_pattern_mismatch":
        message = f"{first['input']!r} is not a valid name"
    return f"{', '.join(place)}: {message}"


def _pasted(text: str) -> list[Any]:
    """Reads dispatch names; or a signature, a list of them, or all that `inspect --json` prints."""
    if not text.startswith(("{", "[")):
        return text.replace(",", " ").split()
    try:
        items: list[Any] = json.loads(text if text.startswith("[") else f"[{text}]")
    except (ValueError, RecursionError) as error:
        raise BadInput(f"Signatures: the pasted text is not valid JSON: {error}") from None
    found = (cast(Json, x).get("signature", x) if isinstance(x, dict) else x for x in items)
    return [signature for signature in found if signature]
