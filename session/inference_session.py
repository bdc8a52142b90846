"""ONNX Runtime's interface, in front of a `Switch`."""

import atexit
import functools
import inspect
import os
import sys
import weakref
from collections.abc import Callable
from typing import Any

from . import EXEC_VARIABLE
from .arguments import OriginalSession, SessionArguments, onnxruntime
from .metadata import ModelMetadata, NodeArg, describe, obstacle_in
from .status import SessionStatus
from .switch import Switch

__all__ = ["InferenceSession", "SessionStatus", "install"]

_reported: dict[object, Switch] = {}
"""Under `tiletune exec`, the latest session of each model."""


_OriginalBinding: Any = onnxruntime.IOBinding


class _AlsoOriginals(type):
    """An instance of ONNX Runtime's own class stays one of the class that has taken its name."""

    def __instancecheck__(cls, instance: Any) -> bool:
        stands_in = cls.__module__ == __name__ and cls is getattr(onnxruntime, cls.__name__, None)
        return type.__instancecheck__(cls.__bases__[0] if stands_in else cls, instance)


class InferenceSession(OriginalSession, metaclass=_AlsoOriginals):
    """It takes ONNX Runtime's arguments, and has its methods and exceptions.

    `run` is answered by ONNX Runtime, until a build of ours has proved right and faster. All that
    is not defined here goes to ONNX Runtime's own session.
    """

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: Any = None,
        providers: Any = None,
        provider_options: Any = None,
        **kwargs: Any,
    ) -> None:
        model = (
            os.fspath(path_or_bytes) if isinstance(path_or_bytes, os.PathLike) else path_or_bytes
        )
        if not isinstance(model, str | bytes):  # pyright: ignore[reportUnnecessaryIsInstance]
            OriginalSession(model)  # It raises its own TypeError.
        # Libraries such as optimum read these two.
        self._model_path = model if isinstance(model, str) else None
        self._model_bytes = model if isinstance(model, bytes) else None
        self._tiletune_arguments = SessionArguments(
            sess_options, providers, provider_options, kwargs
        )
        mode = os.environ.get(EXEC_VARIABLE)
        self._tiletune = switch = Switch(model, self._tiletune_arguments, waits=mode == "wait")
        weakref.finalize(self, switch.close).atexit = False
        if mode:
            earlier = _reported.get(key := switch.source.path or switch.source.size)
            switch.calls, switch.our_calls = (
                (earlier.calls, earlier.our_calls) if earlier else (0, 0)
            )
            _reported[key] = switch

    def run(self, output_names: Any, input_feed: Any, run_options: Any = None) -> Any:
        return self._tiletune.run(output_names, input_feed, run_options)

    def wait(self) -> None:
        """Blocks until it is decided who answers calls like those that were made so far."""
        self._tiletune.wait()

    @property
    def status(self) -> SessionStatus:
        return self._tiletune.status

    def get_inputs(self) -> list[Any]:
        return list(map(NodeArg, self._tiletune.description["inputs"]))

    def get_outputs(self) -> list[Any]:
        return list(map(NodeArg, self._tiletune.description["outputs"]))

    def get_overridable_initializers(self) -> list[Any]:
        return list(map(NodeArg, self._tiletune.description["initializers"]))

    def get_modelmeta(self) -> Any:
        return ModelMetadata(self._tiletune.description["model"])

    def get_providers(self) -> list[str]:
        return self._tiletune.description["providers"]

    def get_provider_options(self) -> Any:
        return self._tiletune.description["provider_options"]

    def get_session_options(self) -> Any:
        return self._tiletune_arguments.options

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        session = _original(self)
        session.set_providers(providers, provider_options)
        self._tiletune.description = describe(session)
        if obstacle := obstacle_in(self._tiletune.description):
            self._tiletune.retire(obstacle)

    def __getattr__(self, name: str) -> Any:
        """ONNX Runtime's private attributes, which its `IOBinding` and some libraries read."""
        if not name.startswith("_") or name.startswith(("__", "_tiletune", "_ipython", "_repr")):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(_original(self), name)


class IOBinding(_OriginalBinding, metaclass=_AlsoOriginals):
    """It opens ONNX Runtime's session only once it is used. optimum makes one for every model."""

    def __init__(self, session: Any) -> None:
        self._tiletune_session: Any = session

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__", "_tiletune")) or self._tiletune_session is None:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        session, self._tiletune_session = self._tiletune_session, None
        _OriginalBinding.__init__(self, session)
        return getattr(self, name)


def _original(session: InferenceSession) -> Any:
    """ONNX Runtime's own session. It stays open from now on, as it may hold the caller's state."""
    fallback = session._tiletune.fallback  # pyright: ignore[reportPrivateUsage]
    fallback.pinned = True
    return fallback.get()


def _passed_on(name: str) -> Callable[..., Any]:
    @functools.wraps(getattr(OriginalSession, name))
    def method(self: InferenceSession, *arguments: Any, **named: Any) -> Any:
        return getattr(_original(self), name)(*arguments, **named)

    return method


for _name, _ in inspect.getmembers(OriginalSession, inspect.isfunction):
    if not _name.startswith("_") and _name not in vars(InferenceSession):
        setattr(InferenceSession, _name, _passed_on(_name))


def install() -> None:
    """From now on, `onnxruntime.InferenceSession` is ours in this process.

    That also holds in modules that have imported the class by name already.
    """
    for name, module in list(sys.modules.items()):
        is_inner = name.startswith(("onnxruntime.capi", f"{__package__}."))
        if not is_inner and issubclass(type(module), type(sys)):
            # `vars` would make a lazy module load itself.
            names: dict[str, Any] = object.__getattribute__(module, "__dict__")
            for ours in (InferenceSession, IOBinding):
                if names.get(ours.__name__) is ours.__bases__[0]:
                    names[ours.__name__] = ours
    onnxruntime.InferenceSession, onnxruntime.IOBinding = InferenceSession, IOBinding


# The hook of `tiletune exec` cannot do this for a program that imports this module itself.
if os.environ.get(EXEC_VARIABLE):
    install()


@atexit.register
def _report() -> None:  # pyright: ignore[reportUnusedFunction]
    for switch in _reported.values():
        share = f"tiletune answered {switch.our_calls:,} of {switch.calls:,} calls"
        is_cut_short = switch.calls and not (switch.obstacle or switch.build)
        advice = "; `tiletune exec --wait` waits for builds" if is_cut_short else ""
        print(f"tiletune: {switch.source.name}: {switch.status}; {share}{advice}", file=sys.stderr)
