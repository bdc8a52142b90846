"""A stand-in for `onnxruntime.InferenceSession` that becomes faster by itself.

    session = InferenceSession("net.onnx")
    session.run(None, {"x": x})  # by ONNX Runtime, until our build is ready and proved

`inference_session.py` has ONNX Runtime's interface, and `switch.py` decides who answers a call.
Only `builder.py` and `winners.py` import the compiler, and they run in a child process.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .inference_session import InferenceSession, SessionStatus, install

__all__ = ["InferenceSession", "SessionStatus", "install"]

EXEC_VARIABLE = "TILETUNE_EXEC"
"""Set in a program that `tiletune exec` runs, to `wait` or `run`."""


def __getattr__(name: str) -> Any:
    """The cache and the supervisor are used without ONNX Runtime, so it is imported on demand."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(".inference_session", __name__), name)
