"""Loads and calls a compiled module.

model = load("net.vmfb")
logits = model(input_ids=ids, attention_mask=mask)
"""

from .decoder import Decoder
from .description import TensorSpec
from .device import Options
from .errors import CallError, LoadError
from .model import Model, load

__all__ = ["CallError", "Decoder", "LoadError", "Model", "Options", "TensorSpec", "load"]
