"""A compiled model, ready to call."""

import os
import threading
from dataclasses import replace
from pathlib import Path
from typing import Any

from . import processor, topology
from .arguments import Binder
from .buffers import Array
from .context import Context
from .description import Build, TensorSpec
from .device import Options, iree
from .errors import CallError, LoadError
from .module_file import build_of, entry_point, interface_of, open_module

MAX_THREADS = 1024
# IREE's cache evicts nothing. It keeps buffers only for so many sets of input shapes that recur.
_RECENT_SHAPES = 8

Shapes = tuple[tuple[int, ...], ...]


def load(
    path: str | os.PathLike[str],
    threads: int | None = None,
    *,
    function: str | None = None,
    options: Options | None = None,
    check_cpu: bool = True,
) -> "Model":
    """Raises `LoadError` for a file that is no module, or that this machine cannot run.

    It runs as it was tuned to, on no more cores than the process has. `options` and `threads`
    override that.
    """
    if threads is not None and (threads != int(threads) or not 1 <= threads <= MAX_THREADS):
        raise LoadError(f"threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r}")
    instance = iree.VmInstance()
    try:
        module = open_module(Path(path), instance)
        entry = entry_point(module, function)
        build = build_of(entry)
        if build and build.options is None:
            raise LoadError("it was built for a GPU; run it with iree-run-module")
        if build and check_cpu and (obstacle := processor.obstacle(build)):
            raise LoadError(f"{obstacle}; compile it again with --device host")
        options = options or _default_options(build)
        options = replace(options, threads=int(threads or options.threads))
        return Model(instance, module, entry, options)
    except LoadError as error:
        raise LoadError(f"{path}: {error}") from None


def _default_options(build: Build | None) -> Options:
    cores = topology.current().threads
    options = (build and build.options) or Options(cores)
    return replace(options, threads=min(options.threads, cores))


class Model:
    """Call it with NumPy arrays, by position or by name. It returns one array, or a tuple.

    Threads may share it, and their calls take turns. A result is the caller's to keep and change.
    """

    def __init__(self, instance: Any, module: Any, function: Any, options: Options) -> None:
        interface = interface_of(function)
        self.inputs: tuple[TensorSpec, ...] = interface.inputs
        self.outputs: tuple[TensorSpec, ...] = interface.outputs
        # Each context has its own copy of a module's state.
        if interface.stateful or len(options.one_thread_elements) != len(self.inputs):
            options = replace(options, one_thread_elements=())
        self.options = options
        self._binder = Binder(self.inputs)
        self._lock = threading.Lock()
        self._process = os.getpid()
        self._contexts = {
            threads: Context(instance, module, function, replace(options, threads=threads))
            for threads in {options.threads, 1 if options.one_thread_elements else options.threads}
        }
        self._recent: dict[Shapes, Context] = {}

    def __call__(self, /, *by_position: Any, **by_name: Any) -> Any:
        """Raises `CallError` for a wrong name, type or shape."""
        arrays = self._binder.bind(by_position, by_name)
        if self._process != os.getpid() and self.options.threads > 1:
            raise CallError("its workers did not survive a fork; load the model in this process")
        shapes = tuple([array.shape for array in arrays])
        with self._lock:
            context = self._recent.get(shapes) or self._context_for_new(shapes, arrays)
            results = context.call(arrays)
        return results[0] if len(results) == 1 else tuple(results)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, side)) for side in (self.inputs, self.outputs))
        return f"<Model ({inputs}) -> ({outputs})>"

    def _context_for_new(self, shapes: Shapes, arrays: list[Array]) -> Context:
        """Shapes that recur skip this. After a long call Python's own code is out of the caches."""
        self._binder.check_shapes(arrays)
        context = self._contexts[self.options.threads_for(array.size for array in arrays)]
        context.allocator.trim()
        if len(self._recent) == _RECENT_SHAPES:
            self._recent.clear()
        self._recent[shapes] = context
        return context
