"""A module's function on one device: IREE's context, with the buffers of its calls."""

from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import replace
from typing import Any

from . import team
from .bindings import iree
from .buffers import Array, ResultKind, Transfer, shared_view
from .description import IN_PLACE
from .device import Options, calling
from .errors import CallError, LoadError
from .forks import ProcessBound
from .lending import Lender
from .module_file import build_of, cause, interface_of


class Context(ProcessBound):
    """It takes one call at a time, with arrays that were checked already."""

    _lender: Lender | None = None
    _team: team.Team | None = None

    def __init__(self, instance: Any, module: Any, function: Any, options: Options) -> None:
        super().__init__()
        interface, build = interface_of(function), build_of(function)
        self._scalars = {i for i, spec in enumerate(interface.inputs) if spec.scalar}
        self._results = [(spec.scalar, spec.dtype) for spec in interface.outputs]
        self._unaligned = build.unaligned_inputs if build else ()
        self._share = not interface.stateful
        has_team = team.suits(module, options)
        self._device_options = replace(options, threads=1) if has_team else options
        self._function = function
        self._in_place = module.lookup_function(function.name + IN_PLACE)
        returned = interface.caches.returned if interface.caches else ()
        self._in_place_results = [*(self._results[i] for i in returned), (False, None)]
        self._still_read: list[Array] = []
        """The inputs of failed calls, where the device may still be at work on them."""
        try:
            lender = Lender.take(instance, self._device_options)
            hal = iree.create_hal_module(instance, lender.device)
            self._context = iree.VmContext(instance, [hal, module])
        except (RuntimeError, ValueError, IndexError) as error:
            raise LoadError(f"it cannot run here: {cause(error)}") from None
        self._lender, self.allocator = lender, lender.allocator
        if has_team:
            self._team = team.Team(self._context, module, self.allocator, options)

    def call(self, arrays: Sequence[Array]) -> list[Array]:
        return self._invoke(
            self._function, [None] * len(arrays), [*enumerate(arrays)], self._results
        )

    def call_in_place(self, arrays: Mapping[int, Array], residents: "Residents") -> list[Array]:
        """Calls a decoder's second entry point. It gives its results up to the caches' length."""
        views = residents.views.copy()
        return self._invoke(self._in_place, views, arrays.items(), self._in_place_results)

    def _invoke(
        self,
        function: Any,
        views: list[Any],
        arrays: Collection[tuple[int, Array]],
        kinds: list[ResultKind],
    ) -> list[Array]:
        """`arrays` go to the positions that have no view yet."""
        lender = self._lender
        assert lender is not None
        transfer = Transfer(lender.device, self.allocator, self._share)
        arguments, results = iree.VmVariantList(len(views)), iree.VmVariantList(len(self._results))
        try:
            for i, array in arrays:
                views[i] = (
                    array if i in self._scalars else transfer.to_device(array, i in self._unaligned)
                )
            if self._scalars:
                _push_with_scalars(arguments, views, self._scalars)
            else:
                for view in views:
                    arguments.push_ref(view)
            if self._device_options.threads == 1:
                self._context.invoke(function, arguments, results)
            else:
                with calling(self._device_options):
                    self._context.invoke(function, arguments, results)
            self._still_read.clear()
            return transfer.to_host(results, kinds, lender.loan)
        except (RuntimeError, ValueError, IndexError) as error:
            # A check that fails does not wait for the work that was queued before it.
            if not lender.wait_until_idle() and self._share:
                self._still_read += [array for _, array in arrays]
            raise CallError(f"the model refused its inputs: {cause(error)}") from None
        finally:
            # A traceback would keep them, and their buffers must not outlive the device.
            view = None
            views.clear()
            del arguments, results

    def _close(self) -> None:
        self._team = None
        if self._lender is not None:
            del self._context
            self._lender.give_back()


def _push_with_scalars(arguments: Any, views: list[Any], scalars: Container[int]) -> None:
    """A scalar's place among the views holds its array."""
    for i, view in enumerate(views):
        if i not in scalars:
            arguments.push_ref(view)
        elif view.dtype.kind == "f":
            arguments.push_float(float(view))
        else:
            arguments.push_int(int(view))


class Residents(ProcessBound):
    """Arrays that one context's calls read and write where they lie, by their input positions."""

    def __init__(self, context: Context, arrays: Mapping[int, Array], inputs: int) -> None:
        super().__init__()
        self.context, self._arrays = context, arrays
        self.views: list[Any] = [None] * inputs
        for i, array in arrays.items():
            self.views[i] = shared_view(context.allocator, array)

    def _close(self) -> None:
        """The views must go before their memory and their device."""
        self.views.clear()
