"""The arguments of a session's constructor, and whether a build of ours can honour them."""

import functools
import importlib
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from .cache import key_of

try:
    onnxruntime: Any = importlib.import_module("onnxruntime")
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"tiletune.session needs ONNX Runtime ({error}): pip install '.[onnx]'", name=error.name
    ) from None

OriginalSession: Any = onnxruntime.capi.onnxruntime_inference_collection.InferenceSession
"""ONNX Runtime's class, under the name that `install` leaves alone."""

# Azure's runs only its own operators, and `get_available_providers` lists it in every build.
CPU_PROVIDERS = frozenset({"CPUExecutionProvider", "AzureExecutionProvider"})

_PLAIN_OPTIONS = (
    "enable_cpu_mem_arena enable_mem_pattern enable_mem_reuse execution_mode execution_order "
    "graph_optimization_level inter_op_num_threads intra_op_num_threads log_severity_level "
    "log_verbosity_level logid use_deterministic_compute"
).split()
_CONFIGURE = "add_session_config_entry"
# Entries with these in their keys move the weights, change the format, or write files.
_UNUSUAL_ENTRIES = ("external", "model_format", "ort_model", "ep.", "optimized_model", "debug")

_calls: "weakref.WeakKeyDictionary[Any, list[tuple[str, tuple[Any, ...]]]]"
_calls = weakref.WeakKeyDictionary()


def _noting(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def noted(options: Any, *arguments: Any, **named: Any) -> Any:
        result = method(options, *arguments, **named)
        _calls.setdefault(options, []).append((name, arguments if name == _CONFIGURE else ()))
        return result

    return noted


# `add_initializer` and its like change what a model computes, and cannot be read back afterwards.
for _name in dir(onnxruntime.SessionOptions):
    if _name.startswith(("add_", "register_")):
        _method = _noting(_name, getattr(onnxruntime.SessionOptions, _name))
        setattr(onnxruntime.SessionOptions, _name, _method)


class SessionArguments:
    """All but the model. The options are copied, as an application may change its own later."""

    def __init__(
        self, options: Any, providers: Any, provider_options: Any, more: Mapping[str, Any]
    ) -> None:
        self._providers, self._more = (providers, provider_options), more
        self.obstacle = _obstacle(options)
        """Why only ONNX Runtime can serve these options, if so."""
        self.options = options if self.obstacle else _copy(options)

    @property
    def threads(self) -> int:
        """0 stands for all cores."""
        return max(self.options.intra_op_num_threads, 0)

    @functools.cached_property
    def key(self) -> str:
        values = [str(getattr(self.options, name, None)) for name in _PLAIN_OPTIONS]
        more = {
            k: sorted(v) if k == "disabled_optimizers" and v else v for k, v in self._more.items()
        }
        entries, available = _calls.get(self.options), onnxruntime.get_available_providers()
        return key_of(values, entries, available, repr(self._providers), repr(more))

    def open(self, model: Any) -> Any:
        return OriginalSession(model, self.options, *self._providers, **self._more)


def _obstacle(options: Any) -> str | None:
    if options is None:
        return None
    if not isinstance(options, onnxruntime.SessionOptions):
        return "its options are no SessionOptions"
    for name in ("enable_profiling", "optimized_model_filepath"):
        if getattr(options, name):
            return f"its options set {name}"
    if not getattr(options, "use_per_session_threads", True):
        return "its options ask for ONNX Runtime's shared threads"
    for name, arguments in _calls.get(options, ()):
        if name != _CONFIGURE or not arguments:
            return f"its options use {name}"
        if any(word in arguments[0] for word in _UNUSUAL_ENTRIES):
            return f"its options set {arguments[0]}"
    return None


def _copy(options: Any) -> Any:
    copy = onnxruntime.SessionOptions()
    if options is not None:
        for name in (name for name in _PLAIN_OPTIONS if hasattr(options, name)):
            setattr(copy, name, getattr(options, name))
        for entry in dict(arguments for _, arguments in _calls.get(options, ())).items():
            copy.add_session_config_entry(*entry)
    return copy
