"""Which processor the compiler makes code for under some flags, the user's own among them."""

from functools import cache

from ...runtime.description import BuildInfo
from ...runtime.processor import enabled
from .compiler import empty_model
from .mlir import SCRATCH_CONTEXT, ir, walk


@cache
def code_target(flags: tuple[str, ...]) -> BuildInfo | None:
    """None if it is no CPU."""
    model = empty_model(flags)
    # It reads `#hal.executable.target<"backend", "format", {configuration}>`.
    target = str(next(walk(model, "hal.executable.variant")).attributes["target"])
    if '<"llvm-cpu"' not in target:
        return BuildInfo(None) if '<"vmvx' in target else None
    settings = ir.Attribute.parse(target[target.index("{") : -1], SCRATCH_CONTEXT)
    architecture = settings["target_triple"].value.partition("-")[0]
    return BuildInfo(
        None,
        architecture="aarch64" if architecture == "arm64" else architecture,
        cpu=settings["cpu"].value or "generic",
        features=tuple(sorted(enabled(settings["cpu_features"].value))),
    )
