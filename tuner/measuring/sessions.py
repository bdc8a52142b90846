"""Runs compiled modules, in this process where the Python runtime can."""

import importlib
import time
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import cycle
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ...models.runtime_options import RuntimeOptions
from ...runtime.buffers import Transfer
from ...runtime.device import calling
from ...system.machine import Machine
from .comparison import Comparison, Runnable
from .devices import device_for, options_of
from .tensors import Array
from .tools import ToolSession

# In a model, other layers push a layer's weights out of the near caches between its calls.
# Taking turns among copies of the weights does the same to a dispatch that runs alone.
_WEIGHT_POOL_BYTES = 48 * 2**20
_MOST_WEIGHT_COPIES = 16

runtime: Any = importlib.import_module("iree.runtime")


class Timer(Protocol):
    def __call__(self) -> float:
        """Runs the timed function to completion, and returns the seconds that it took."""
        ...


class Session(Protocol):
    def outputs(self, build: Runnable) -> list[Array]:
        """Runs the checked function on a fresh load and fresh inputs, so no state carries over."""
        ...

    def load(self, build: Runnable) -> Timer:
        """Loads the module afresh, and returns a timer of it."""
        ...


def open_session(
    machine: Machine, comparison: Comparison, inputs: list[Array], folder: Path
) -> Session:
    if machine.tools:
        return ToolSession(machine, comparison, inputs, folder)
    return RuntimeSession(comparison, inputs)


class RuntimeSession:
    """Runs modules on this CPU, with the devices and the scheduling of `tiletune.runtime`."""

    def __init__(self, comparison: Comparison, inputs: list[Array]) -> None:
        self._comparison = comparison
        self._inputs = [x.reshape(-1).view(np.int8) if comparison.as_bytes else x for x in inputs]
        self._devices: dict[RuntimeOptions, _Device] = {}

    def outputs(self, build: Runnable) -> list[Array]:
        assert build.runtime is not None
        # A cached buffer may still hold the reference's result, and hide a missing write.
        uncached = build.runtime.model_copy(update={"allocator": "heap"})
        return self._device(uncached).outputs(build)

    def load(self, build: Runnable) -> Timer:
        assert build.runtime is not None
        return self._device(build.runtime).load(build)

    def _device(self, options: RuntimeOptions) -> "_Device":
        if options not in self._devices:
            self._devices[options] = _Device(options, self._comparison, self._inputs)
        return self._devices[options]


class _Device:
    """One open device, with the inputs of a comparison on it."""

    def __init__(self, options: RuntimeOptions, comparison: Comparison, inputs: list[Array]):
        self._options, self._comparison, self._inputs = options_of(options), comparison, inputs
        self._device = device_for(options)
        self._instance = runtime.VmInstance()
        self._hal = runtime.create_hal_module(self._instance, self._device)

    def outputs(self, build: Runnable) -> list[Array]:
        context, function = self._open(build, self._comparison.check_function)
        arguments = _as_list([self._upload(x) for x in self._inputs])
        results = runtime.VmVariantList(1)
        with calling(self._options):
            context.invoke(function, arguments, results)
        return [self._download(results, i) for i in range(len(results))]

    def load(self, build: Runnable) -> Timer:
        loaded = self._open(build, self._comparison.time_function)

        def run() -> float:
            context, function = loaded
            if self._comparison.stateful:
                context, function = self._open(build, self._comparison.time_function)
            arguments, results = next(self._turns), runtime.VmVariantList(1)
            start = time.perf_counter()
            with calling(self._options):
                context.invoke(function, arguments, results)
            return time.perf_counter() - start

        return run

    @cached_property
    def _turns(self) -> Iterator[Any]:
        return cycle(self._argument_sets())

    def _open(self, build: Runnable, name: str) -> tuple[Any, Any]:
        program = runtime.VmModule.mmap(self._instance, str(build.module))
        context = runtime.VmContext(self._instance, [self._hal, program])
        return context, program.lookup_function(name + build.suffix)

    def _argument_sets(self) -> list[Any]:
        pairs = list(zip(self._inputs, self._comparison.inputs, strict=True))
        weight_bytes = sum(array.nbytes for array, tensor in pairs if tensor.weights)
        copies = min(_MOST_WEIGHT_COPIES, _WEIGHT_POOL_BYTES // weight_bytes) if weight_bytes else 1
        shared = [None if tensor.weights else self._upload(array) for array, tensor in pairs]
        return [
            _as_list(
                [view or self._upload(x) for view, x in zip(shared, self._inputs, strict=True)]
            )
            for _ in range(max(copies, 1))
        ]

    def _upload(self, array: Array) -> Any:
        return Transfer(self._device, self._device.allocator, share=False).to_device(array)

    def _download(self, results: Any, position: int) -> Array:
        result = results.get_variant(position)
        if not isinstance(result, runtime.VmRef):
            return np.asarray(result)
        view = result.deref(runtime.HalBufferView)
        return np.array(runtime.DeviceArray(self._device, view).to_host())


def _as_list(views: Sequence[Any]) -> Any:
    arguments = runtime.VmVariantList(len(views))
    for view in views:
        arguments.push_ref(view)
    return arguments
