"""A compiled model, ready to call."""

import os
import threading
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from . import processor, topology
from .arguments import Binder
from .buffers import Array, Transfer
from .description import Build, TensorSpec
from .device import Options, calling, iree, open_device
from .errors import CallError, LoadError
from .module_file import build_of, cause, entry_point, interface_of, open_module

MAX_THREADS = 1024
# IREE's cache evicts nothing. It keeps buffers only for so many sets of input shapes that recur.
_CACHED_SHAPES = 8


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
        self.options = options
        self._binder = Binder(self.inputs)
        self._output_dtypes = [spec.dtype for spec in self.outputs]
        build = build_of(function)
        self._unaligned = build.unaligned_inputs if build else ()
        self._share = not interface.stateful
        self._shapes_seen: set[tuple[tuple[int, ...], ...]] = set()
        self._lock = threading.Lock()
        self._process = os.getpid()
        self._function = function
        self._device = open_device(options)
        self._allocator = self._device.allocator
        try:
            hal = iree.create_hal_module(instance, self._device)
            self._context = iree.VmContext(instance, [hal, module])
        except (RuntimeError, ValueError, IndexError) as error:
            raise LoadError(f"it cannot run here: {cause(error)}") from None

    def __call__(self, /, *by_position: Any, **by_name: Any) -> Any:
        """Raises `CallError` for a wrong name, type or shape."""
        arrays = self._binder.bind(by_position, by_name)
        if self._process != os.getpid() and self.options.threads > 1:
            raise CallError("its workers did not survive a fork; load the model in this process")
        with self._lock:
            self._bound_cache(arrays)
            results = self._invoke(arrays)
        return results[0] if len(results) == 1 else tuple(results)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, side)) for side in (self.inputs, self.outputs))
        return f"<Model ({inputs}) -> ({outputs})>"

    def _bound_cache(self, arrays: list[Array]) -> None:
        shapes = tuple([array.shape for array in arrays])
        if shapes not in self._shapes_seen:
            if len(self._shapes_seen) == _CACHED_SHAPES:
                self._shapes_seen.clear()
            self._shapes_seen.add(shapes)
            self._allocator.trim()

    def _invoke(self, arrays: list[Array]) -> list[Array]:
        transfer = Transfer(self._device, self._allocator, self._share)
        arguments, results = iree.VmVariantList(len(arrays)), iree.VmVariantList(len(self.outputs))
        try:
            for i, (array, spec) in enumerate(zip(arrays, self.inputs, strict=True)):
                if not spec.scalar:
                    arguments.push_ref(transfer.to_device(array, i in self._unaligned))
                elif array.dtype.kind == "f":
                    arguments.push_float(float(array))
                else:
                    arguments.push_int(int(array))
            with calling(self.options):
                self._context.invoke(self._function, arguments, results)
            return [
                np.asarray(results.get_variant(i), dtype)
                if spec.scalar
                else transfer.to_host(results.get_as_object(i, iree.HalBufferView), dtype)
                for i, (spec, dtype) in enumerate(
                    zip(self.outputs, self._output_dtypes, strict=True)
                )
            ]
        except (RuntimeError, ValueError, IndexError) as error:
            raise CallError(f"the model refused its inputs: {cause(error)}") from None
        finally:
            # A traceback would keep them, and their buffers must not outlive the device.
            del arguments, results
