"""A model at the stage where IREE has chosen its default tiles."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from ...models.kernels.families import Kernel
from ...models.kernels.scheme import KernelScheme
from ...models.signature import Signature, kernel_signature
from ...runtime.description import IN_PLACE
from .annotations import Annotations
from .mlir import Operation, children, load, location_names, symbol, walk
from .signatures import Untunable, read_signature

KERNEL_ATTRIBUTE, SCHEME_ATTRIBUTE = "tiletune.kernel", "tiletune.scheme"
"""On a generated kernel's function: what it computes, and how, as JSON."""
_KERNEL = TypeAdapter[Kernel](Kernel)


@dataclass(frozen=True)
class Function:
    """A dispatch's function in the IR."""

    name: str
    op: Operation = field(repr=False)
    module: Operation = field(repr=False)
    """Held, because the bindings free a module's ops with it."""
    call_sites: list[Operation] = field(repr=False)
    signature: Signature | None
    reason: str | None

    @property
    def annotations(self) -> Annotations:
        return Annotations.of(self.op)

    @property
    def kernel_scheme(self) -> KernelScheme | None:
        """The scheme that it was generated with, if it is one of our kernels."""
        if SCHEME_ATTRIBUTE not in self.op.attributes:
            return None
        return KernelScheme.model_validate_json(self.op.attributes[SCHEME_ATTRIBUTE].value)

    @property
    def layers(self) -> tuple[str, ...]:
        """For each call, the name of the first layer that it computes."""
        names = (next(iter(location_names(call.location)), None) for call in self.call_sites)
        return tuple(dict.fromkeys(name for name in names if name))


class Program:
    def __init__(self, path: Path, entry: str | None = None) -> None:
        """Lists the dispatches that `entry` calls, or that any function does."""
        self.module = load(path)
        sites = self._call_sites(entry)
        self.functions = [
            _read_function(op, self.module, sites[symbol(op)])
            for executable in walk(self.module, "hal.executable.variant")
            for op in walk(executable, "func.func")
            if symbol(op) in sites
        ]
        self._defaults = [
            (x, x.annotations) for x in self.functions if x.signature and not x.signature.kernel
        ]

    def retiled(self) -> list[tuple[Function, Annotations]]:
        """IREE's functions that no longer have their default tiles, each with that default."""
        return [(x, default) for x, default in self._defaults if x.annotations != default]

    def _call_sites(self, entry: str | None) -> dict[str, list[Operation]]:
        """By function name. Those that only run at load time, to lay out weights, are left out."""
        sites: dict[str, list[Operation]] = defaultdict(list)
        functions = {symbol(op): op for op in children(self.module) if op.name == "util.func"}
        pending = [entry] if entry else [x for x in functions if not x.endswith(IN_PLACE)]
        while pending:
            if (function := functions.pop(pending.pop(), None)) is None:
                continue
            pending += [call.attributes["callee"].value for call in walk(function, "util.call")]
            for call in walk(function, "stream.cmd.dispatch"):
                sites[call.attributes["entry_points"][0].value[-1]].append(call)
        return dict(sites)


def _read_function(op: Operation, module: Operation, call_sites: list[Operation]) -> Function:
    if KERNEL_ATTRIBUTE in op.attributes:
        kernel = _KERNEL.validate_json(op.attributes[KERNEL_ATTRIBUTE].value)
        return Function(symbol(op), op, module, call_sites, kernel_signature(kernel), None)
    try:
        return Function(symbol(op), op, module, call_sites, read_signature(op), None)
    except Untunable as reason:
        return Function(symbol(op), op, module, call_sites, None, str(reason))
