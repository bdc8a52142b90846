"""A model with its keys and values, which it keeps from one call to the next."""

import threading
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from .arguments import Binder
from .buffers import Array, aligned_empty
from .context import Context, Residents
from .description import Cache, Caches, Interface, TensorSpec
from .errors import CallError

_LEAST_ROOM = 256
# So many tokens fill whole cache lines, which aligns each cache.
_ROOM_STEP = 64

Turn = Callable[[Iterable[int]], AbstractContextManager[Context]]
"""From the elements of a call's inputs to the context that it has to itself."""


class Decoder:
    """Call it as the model, less the caches among its inputs and outputs. `reset` starts anew.

    The first call is a plain one, whose caches it moves into buffers with twice the room. Later
    calls write their tokens there, until the room runs out and the same happens again. A call that
    raises `CallError` adds no token. Threads may share it, and their calls take turns.
    """

    def __init__(self, interface: Interface, call: Callable[..., Any], turn: Turn) -> None:
        assert interface.caches
        self._interface, self._caches, self._call, self._turn = (
            interface,
            interface.caches,
            call,
            turn,
        )
        self._by_name = {interface.inputs[x.past].name: x for x in self._caches.pairs}
        self._in_place = [x for x in self._caches.pairs if x.past in self._caches.in_place]
        self._returned = [x for x in self._caches.pairs if x.present in self._caches.returned]
        self._given, self._shown = _others(interface, self._caches)
        self.inputs: tuple[TensorSpec, ...] = tuple(interface.inputs[i] for i in self._given)
        self.outputs: tuple[TensorSpec, ...] = tuple(interface.outputs[i] for i in self._shown)
        self._binder, self._lock = Binder(self.inputs), threading.RLock()
        self.reset()

    def reset(self) -> None:
        """Forgets all tokens. The next call may have another batch."""
        with self._lock:
            self._pasts: dict[int, Array] = {}
            """By input position, those that do not lie in `_buffers`."""
            self._buffers: dict[int, Array] = {}
            self._length = self._room = 0
            self._residents: Residents | None = None

    def caches(self) -> dict[str, Array]:
        """Copies, by the names of the model's inputs. A call that names them starts from those."""
        with self._lock:
            names = (x.name for x in self._interface.inputs)
            pasts = self._kept()
            return {name: pasts[i].copy() for i, name in enumerate(names) if i in pasts}

    def __call__(self, /, *by_position: Any, **by_name: Any) -> Any:
        replaced = {self._by_name[x].past: by_name.pop(x) for x in [*by_name] if x in self._by_name}
        inputs = dict(zip(self._given, self._binder.bind(by_position, by_name), strict=True))
        self._binder.check_shapes(list(inputs.values()))
        with self._lock:
            if (switch := self._caches.switch) is not None:
                shape = [1] * len(self._interface.inputs[switch].shape or ())
                inputs[switch] = np.full(shape, bool(self._pasts or self._buffers or replaced))
            results = None
            if self._buffers and not replaced:
                with suppress(CallError):  # The plain call tells why, unless it was a lack of room.
                    results = self._call_in_place(inputs)
            if results is None:
                results = self._call_plainly(inputs, replaced)
        shown = [results[i] for i in self._shown]
        return shown[0] if len(shown) == 1 else tuple(shown)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, side)) for side in (self.inputs, self.outputs))
        return f"<Decoder ({inputs}) -> ({outputs})>"

    def _kept(self) -> dict[int, Array]:
        used = {
            x.past: self._buffers[x.past][_first(x, self._length)]
            for x in (self._in_place if self._buffers else ())
        }
        return self._pasts | used

    def _call_in_place(self, inputs: dict[int, Array]) -> dict[int, Array]:
        """It has no loop over the buffers: a token leaves Python's own code out of the caches."""
        count, given = len(self._interface.inputs), inputs | self._pasts
        with self._turn(map(partial(self._elements, given), range(count))) as context:
            if self._residents is None or self._residents.context is not context:
                self._residents = Residents(context, self._buffers, count + 1)
            given[count] = np.empty((self._length, 0), np.int8)
            *returned, length = context.call_in_place(given, self._residents)
        results, self._length = dict(zip(self._caches.returned, returned, strict=True)), len(length)
        for cache in self._returned:
            self._pasts[cache.past] = results[cache.present]
        return results

    def _elements(self, given: dict[int, Array], position: int) -> int:
        """Those that a plain call would have there."""
        if position in given:
            return given[position].size
        return self._buffers[position].size // self._room * self._length

    def _call_plainly(self, inputs: dict[int, Array], replaced: dict[int, Any]) -> dict[int, Array]:
        pasts = self._kept() | {i: np.array(x) for i, x in replaced.items()}
        had = set(pasts)
        pasts |= {x.past: self._empty(x, inputs) for x in self._caches.pairs if x.past not in had}
        given = inputs | pasts
        returned = self._call(*(given[i] for i in range(len(given))))
        results = dict(enumerate(returned if len(self._interface.outputs) > 1 else [returned]))
        self.reset()
        for x in self._caches.pairs:
            is_left_out = x.may_be_left_out and x.past in had and results[x.present].size == 0
            self._pasts[x.past] = pasts[x.past] if is_left_out else results[x.present]
        self._make_room()
        return results

    def _empty(self, cache: Cache, inputs: dict[int, Array]) -> Array:
        shape = [x if isinstance(x, int) else inputs[x[0]].shape[x[1]] for x in cache.empty]
        return np.zeros(shape, self._interface.inputs[cache.past].dtype)

    def _make_room(self) -> None:
        """One block holds all, so that it gets large pages, which are read faster."""
        pasts = [(x, self._pasts[x.past]) for x in self._in_place]
        lengths = {past.shape[x.axis or 0] for x, past in pasts}
        if len(lengths) != 1 or any(past.size == 0 for _, past in pasts):
            return
        [length], buffers = lengths, dict[int, Array]()
        room = -(-max(2 * length, _LEAST_ROOM) // _ROOM_STEP) * _ROOM_STEP
        starts = [0, *accumulate(past.nbytes // length * room for _, past in pasts)]
        block = aligned_empty([starts[-1]], np.dtype(np.uint8))
        for (cache, past), start in zip(pasts, starts, strict=False):
            shape = list(past.shape)
            shape[cache.axis or 0] = room
            buffers[cache.past] = np.ndarray(shape, past.dtype, block, start)
            buffers[cache.past][_first(cache, length)] = past
        self._pasts = {i: x for i, x in self._pasts.items() if i not in buffers}
        self._buffers, self._length, self._room = buffers, length, room


def _others(interface: Interface, caches: Caches) -> tuple[list[int], list[int]]:
    """The positions of the inputs and of the outputs that are the caller's."""
    inputs = {caches.switch, *(x.past for x in caches.pairs)}
    outputs = {x.present for x in caches.pairs}
    return (
        [i for i in range(len(interface.inputs)) if i not in inputs],
        [i for i in range(len(interface.outputs)) if i not in outputs],
    )


def _first(cache: Cache, tokens: int) -> tuple[slice, ...]:
    return (*[slice(None)] * (cache.axis or 0), slice(tokens))
