"""Runs compiled modules, in this process where the Python runtime can."""

import importlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ...models.runtime_options import RuntimeOptions
from ...runtime import team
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
# Two builds take turns, and the helpers of one must not poll far into the other's run.
_HELPER_SPIN_US = 50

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
        # A cached buffer may still hold the reference's result, and hide a missing write.
        return self._device(build, allocator="heap").outputs(build)

    def load(self, build: Runnable) -> Timer:
        return self._device(build).load(build)

    def _device(self, build: Runnable, **changes: object) -> "_Device":
        assert build.runtime is not None
        options = build.runtime.model_copy(update=changes)
        if team.suits(_module(runtime.VmInstance(), build), options_of(options)):
            options = options.on_at_most(1)
        if options not in self._devices:
            self._devices[options] = _Device(options, self._comparison, self._inputs)
        return self._devices[options]


@dataclass(frozen=True)
class _Loaded:
    context: Any
    function: Any
    helpers: team.Team | None


class _Device:
    """One open device, with the inputs of a comparison on it."""

    def __init__(self, options: RuntimeOptions, comparison: Comparison, inputs: list[Array]):
        self._options, self._comparison, self._inputs = options_of(options), comparison, inputs
        self._device = device_for(options)
        self._instance = runtime.VmInstance()
        self._hal = runtime.create_hal_module(self._instance, self._device)

    def outputs(self, build: Runnable) -> list[Array]:
        loaded = self._open(build, self._comparison.check_function)
        arguments = _as_list([self._upload(x) for x in self._inputs])
        results = runtime.VmVariantList(1)
        with calling(self._options):
            loaded.context.invoke(loaded.function, arguments, results)
        return [self._download(results, i) for i in range(len(results))]

    def load(self, build: Runnable) -> Timer:
        name = self._comparison.time_function
        first = self._open(build, name)

        def run() -> float:
            loaded = self._open(build, name) if self._comparison.stateful else first
            arguments, results = next(self._turns), runtime.VmVariantList(1)
            start = time.perf_counter()
            with calling(self._options):
                loaded.context.invoke(loaded.function, arguments, results)
            return time.perf_counter() - start

        return run

    @cached_property
    def _turns(self) -> Iterator[Any]:
        return cycle(self._argument_sets())

    def _open(self, build: Runnable, name: str) -> _Loaded:
        assert build.runtime is not None
        module, helpers = _module(self._instance, build), None
        context = runtime.VmContext(self._instance, [self._hal, module])
        options = replace(options_of(build.runtime), helper_spin_us=_HELPER_SPIN_US)
        if team.suits(module, options):
            helpers = team.Team(context, module, self._device.allocator, options)
        return _Loaded(context, module.lookup_function(name + build.suffix), helpers)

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


def _module(instance: Any, build: Runnable) -> Any:
    return runtime.VmModule.mmap(instance, str(build.module))


def _as_list(views: Sequence[Any]) -> Any:
    arguments = runtime.VmVariantList(len(views))
    for view in views:
        arguments.push_ref(view)
    return arguments
