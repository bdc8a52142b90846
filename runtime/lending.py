"""A model's device, which lends its memory to results that may outlive the model.

On one thread a result needs only the device's allocator. On several it lies in a pool that ends
with the device, so it keeps the workers alive too. Three rules keep those few: a model's first
results are copies, the next model takes over a device that only results hold, and only a few
devices lend at a time.
"""

import os
import weakref
from typing import Any

from . import workers
from .bindings import iree
from .device import Options, open_device
from .forks import ProcessBound, opening

MOST_LENDERS = 4

_loans: set["weakref.ref[_Loan]"] = set()


class Lender(ProcessBound):
    """An open device. `take` gives one, and it serves one context until `give_back`."""

    def __init__(self, instance: Any, options: Options) -> None:
        super().__init__()
        self._options, self._taken, self._has_results = options, True, False
        with opening:
            before = workers.thread_ids()
            self.device = open_device(options)
            self._threads = workers.thread_ids() - before
        self.allocator = self.device.allocator
        self._allocator_alone = None
        if options.threads == 1:
            self._allocator_alone = _allocator_alone(instance, self.device)
        self._loan: weakref.ref[_Loan] | None = None

    @classmethod
    def take(cls, instance: Any, options: Options) -> "Lender":
        with opening:
            for lender in _lenders():
                if not lender._taken and lender._options == options:
                    lender._taken = True
                    return lender
        return cls(instance, options)

    def give_back(self) -> None:
        self.allocator.trim()
        self._taken = False

    def loan(self) -> object | None:
        """What a call's results must hold to stay in the device's memory. None to copy them."""
        if self._allocator_alone is not None:
            return self._allocator_alone
        if self._loan and (loan := self._loan()):
            return loan
        first, self._has_results = not self._has_results, True
        if first or (len(_loans) >= MOST_LENDERS and len(_lenders()) >= MOST_LENDERS):
            return None
        loan = _Loan(self)
        self._loan = weakref.ref(loan, _loans.discard)
        _loans.add(self._loan)
        return loan

    def wait_until_idle(self) -> bool:
        """Returns whether the device is known to have no work left."""
        return self._options.threads == 1 or workers.wait_until_idle(self._threads)


class _Loan:
    """Lives as long as any result in a threaded device's memory."""

    __slots__ = ("__weakref__", "lender")

    def __init__(self, lender: Lender) -> None:
        self.lender = lender


def _lenders() -> list[Lender]:
    """Those of this process that have results out."""
    loans = [reference() for reference in _loans.copy()]
    return [loan.lender for loan in loans if loan and loan.lender.process == os.getpid()]


def _allocator_alone(instance: Any, device: Any) -> Any:
    """A reference to the allocator and no more. `device.allocator` would hold the device too."""
    hal = iree.create_hal_module(instance, device)
    context = iree.VmContext(instance, [hal])
    position, found, allocator = (iree.VmVariantList(1) for _ in range(3))
    position.push_int(0)
    context.invoke(hal.lookup_function("devices.get"), position, found)
    context.invoke(hal.lookup_function("device.allocator"), found, allocator)
    return allocator
