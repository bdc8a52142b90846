"""Runs compiled modules, in this process where the Python runtime can."""

import importlib
import time
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ...models.values import memoized
from .contest import Contest, Machine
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
    def outputs(self, module: Path) -> list[Array]:
        """Runs the checked function on a fresh load and fresh inputs, so no state carries over."""
        ...

    def load(self, module: Path) -> Timer: ...


def open_session(machine: Machine, contest: Contest, inputs: list[Array], folder: Path) -> Session:
    if machine.tools:
        return ToolSession(machine, contest, inputs, folder)
    return RuntimeSession(machine, contest, inputs)


@memoized(2)
def _device(machine: Machine) -> Any:
    runtime.flags.parse_flags(*machine.flags)
    return runtime.get_device(machine.driver)


class RuntimeSession:
    def __init__(self, machine: Machine, contest: Contest, inputs: list[Array]) -> None:
        self._contest = contest
        self._device = _device(machine)
        self._instance = runtime.VmInstance()
        self._hal = runtime.create_hal_module(self._instance, self._device)
        self._inputs = [x.reshape(-1).view(np.int8) if contest.as_bytes else x for x in inputs]
        self._turns = cycle(self._argument_sets())

    def outputs(self, module: Path) -> list[Array]:
        context, function = self._open(module, self._contest.check_function)
        results = runtime.VmVariantList(1)
        context.invoke(function, _as_list([self._upload(x) for x in self._inputs]), results)
        return [self._download(results, i) for i in range(len(results))]

    def load(self, module: Path) -> Timer:
        loaded = self._open(module, self._contest.time_function)

        def run() -> float:
            context, function = loaded
            if self._contest.stateful:
                context, function = self._open(module, self._contest.time_function)
            arguments, results = next(self._turns), runtime.VmVariantList(1)
            start = time.perf_counter()
            context.invoke(function, arguments, results)
            return time.perf_counter() - start

        return run

    def _open(self, module: Path, name: str) -> tuple[Any, Any]:
        program = runtime.VmModule.mmap(self._instance, str(module))
        context = runtime.VmContext(self._instance, [self._hal, program])
        return context, program.lookup_function(name)

    def _argument_sets(self) -> list[Any]:
        pairs = list(zip(self._inputs, self._contest.inputs, strict=True))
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
        return runtime.asdevicearray(self._device, array)._buffer_view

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
