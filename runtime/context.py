"""A module's function on one device: IREE's context, with the buffers of its calls."""

from typing import Any

import numpy as np

from .buffers import Array, Transfer
from .device import Options, calling, iree, open_device
from .errors import CallError, LoadError
from .module_file import build_of, cause, interface_of


class Context:
    """It takes one call at a time, with arrays that were checked already."""

    def __init__(self, instance: Any, module: Any, function: Any, options: Options) -> None:
        interface, build = interface_of(function), build_of(function)
        self._inputs, self._outputs = interface.inputs, interface.outputs
        self._output_dtypes = [spec.dtype for spec in self._outputs]
        self._unaligned = build.unaligned_inputs if build else ()
        self._share = not interface.stateful
        self._options = options
        self._function = function
        self._device = open_device(options)
        self.allocator = self._device.allocator
        try:
            hal = iree.create_hal_module(instance, self._device)
            self._context = iree.VmContext(instance, [hal, module])
        except (RuntimeError, ValueError, IndexError) as error:
            raise LoadError(f"it cannot run here: {cause(error)}") from None

    def call(self, arrays: list[Array]) -> list[Array]:
        transfer = Transfer(self._device, self.allocator, self._share)
        arguments, results = iree.VmVariantList(len(arrays)), iree.VmVariantList(len(self._outputs))
        try:
            for i, (array, spec) in enumerate(zip(arrays, self._inputs, strict=True)):
                if not spec.scalar:
                    arguments.push_ref(transfer.to_device(array, i in self._unaligned))
                elif array.dtype.kind == "f":
                    arguments.push_float(float(array))
                else:
                    arguments.push_int(int(array))
            with calling(self._options):
                self._context.invoke(self._function, arguments, results)
            return [
                np.asarray(results.get_variant(i), dtype)
                if spec.scalar
                else transfer.to_host(results.get_as_object(i, iree.HalBufferView), dtype)
                for i, (spec, dtype) in enumerate(
                    zip(self._outputs, self._output_dtypes, strict=True)
                )
            ]
        except (RuntimeError, ValueError, IndexError) as error:
            raise CallError(f"the model refused its inputs: {cause(error)}") from None
        finally:
            # A traceback would keep them, and their buffers must not outlive the device.
            del arguments, results
