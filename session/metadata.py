"""What ONNX Runtime says about a model, as plain data.

Its own objects would keep its session, and so its copy of the weights, alive. These have the
same attributes, pass `isinstance`, and can be cached.
"""

import copy
from typing import Any

from .arguments import CPU_PROVIDERS, onnxruntime

Description = dict[str, Any]

_VALUE_FIELDS = ("name", "type", "shape")
_MODEL_FIELDS = (
    "custom_metadata_map description domain graph_description graph_name producer_name version"
).split()


class _Fields:
    def __init__(self, fields: dict[str, Any]) -> None:
        vars(self).update(copy.deepcopy(fields))


class NodeArg(_Fields):
    name: str
    type: str
    shape: list[int | str | None]

    __class__ = onnxruntime.NodeArg  # pyright: ignore[reportIncompatibleMethodOverride]

    def __repr__(self) -> str:
        return f"NodeArg(name='{self.name}', type='{self.type}', shape={self.shape})"


class ModelMetadata(_Fields):
    __class__ = onnxruntime.ModelMetadata  # pyright: ignore[reportIncompatibleMethodOverride]


def describe(session: Any) -> Description:
    def values(found: Any) -> list[dict[str, Any]]:
        return [{field: getattr(x, field) for field in _VALUE_FIELDS} for x in found]

    return {
        "inputs": values(session.get_inputs()),
        "outputs": values(session.get_outputs()),
        "initializers": values(session.get_overridable_initializers()),
        "model": {field: getattr(session.get_modelmeta(), field) for field in _MODEL_FIELDS},
        "providers": list(session.get_providers()),
        "provider_options": session.get_provider_options(),
    }


def obstacle_in(description: Description) -> str | None:
    """Why no build of ours could serve the session, if that is plain without reading the model."""
    if others := [name for name in description["providers"] if name not in CPU_PROVIDERS]:
        return f"it runs on {others[0]}"
    for value in (*description["inputs"], *description["outputs"]):
        if not value["type"].startswith("tensor(") or value["type"] == "tensor(string)":
            return f"{value['name']} is a {value['type']}, and tiletune takes tensors of numbers"
    return None
