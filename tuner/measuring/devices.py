"""The runtime options under which modules are timed, and the devices that have them."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ...models.platform import Platform
from ...models.runtime_options import RuntimeOptions
from ...runtime.device import Options, open_device
from ...system.machine import Machine
from .comparison import Runnable

# A device must outlive its buffers, so none is ever closed. A timing process opens only a few.
_open_devices: dict[Options, Any] = {}


def runnable(
    platform: Platform, machine: Machine, module: Path, runtime: RuntimeOptions | None = None
) -> Runnable:
    """Pairs a module with its options: on this CPU, `runtime` or else the platform's default."""
    if machine.tools:
        return Runnable(module=module)
    return Runnable(module=module, runtime=runtime or RuntimeOptions(threads=platform.threads))


def options_of(runtime: RuntimeOptions) -> Options:
    return Options(**runtime.model_dump())


def runtime_of(options: Options) -> RuntimeOptions:
    """Less what only a caller of `load` can set."""
    return RuntimeOptions(**{x: getattr(options, x) for x in RuntimeOptions.model_fields})


def runtime_for_call(runtime: RuntimeOptions, elements: Iterable[int]) -> RuntimeOptions:
    """With as many threads as `tiletune.runtime` gives a call whose inputs are of that size."""
    threads = options_of(runtime).threads_for(elements)
    return runtime.model_copy(update={"threads": threads, "one_thread_elements": ()})


def device_for(runtime: RuntimeOptions) -> Any:
    options = options_of(runtime)
    if options not in _open_devices:
        _open_devices[options] = open_device(options)
    return _open_devices[options]
