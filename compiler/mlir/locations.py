"""Reduces the locations of a module's ops to the names of layers."""

from pathlib import Path
from typing import Any

from ..iree.mlir import Operation, ir, strip_locations, walk


def keep_layer_names(module: Operation, source: Path) -> None:
    """An op keeps the names in its location, or else its line in `source`, as `line 12`.

    No file stays named: a scratch path would make equal models unequal, and the compiler would
    quote, in its messages, any file that an upload names.
    """
    ops, source_name = list(walk(module)), str(source.absolute())
    layers = [_layers(op.location, source_name) for op in ops]
    strip_locations(module)
    with module.context:
        for op, names in zip(ops, layers, strict=True):
            if names:
                op.location = ir.Location.fused([ir.Location.name(name) for name in names])


def _layers(location: Any, source: str) -> list[str]:
    if isinstance(location, ir.NameLoc):
        return [location.name_str] if location.name_str else []
    if isinstance(location, ir.FusedLoc):
        return [name for part in location.locations for name in _layers(part, source)]
    if isinstance(location, ir.CallSiteLoc):
        # A layer's name is best given by the caller. But every op of an inlined entry point has
        # the function's own line as its caller, so a line is best given by the callee.
        names = _layers(location.caller, "")
        return names or _layers(location.callee, source) or _layers(location.caller, source)
    if isinstance(location, ir.FileLineColLoc) and location.filename == source:
        return [f"line {location.start_line}"]
    return []
