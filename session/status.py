"""What a session says about itself."""

from dataclasses import dataclass

from .sizes import SizeVerdict


@dataclass(frozen=True)
class SessionStatus:
    """How calls like the latest one are answered."""

    engine: str
    """`tiletune` or `onnxruntime`."""
    reason: str
    speedup: float | None = None
    """Of our build over ONNX Runtime, as measured at those sizes."""

    def __str__(self) -> str:
        speed = f" ({self.speedup:.2f}x, measured)" if self.speedup else ""
        return f"{self.engine}: {self.reason}{speed}"


def status_of_build(verdict: SizeVerdict | None, problem: str | None) -> SessionStatus:
    """`problem` is what kept the session from looking for newer tiles."""
    if verdict is None:
        return SessionStatus("onnxruntime", "it is built, and not yet timed at these sizes")
    if verdict.speedup is None:
        return SessionStatus("onnxruntime", "our build does not take these inputs")
    reason = "our build is faster" if verdict.won else "our build is not clearly faster"
    reason += " at these sizes" if verdict.sizes else ""
    reason += f"; looking for better tiles failed: {problem}" if problem else ""
    return SessionStatus("tiletune" if verdict.won else "onnxruntime", reason, verdict.speedup)
