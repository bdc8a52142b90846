"""A compiled model, ready to call."""

import io
import mmap
import operator
import os
import pickle
import threading
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from . import processor, topology
from .arguments import Binder
from .bindings import iree
from .buffers import Array
from .context import Context
from .decoder import Decoder
from .description import BuildInfo, TensorSpec
from .device import Options
from .errors import CallError, LoadError
from .forks import opening
from .module_file import build_of, entry_point, interface_of, open_module, read_contents, read_file

MAX_THREADS = 1024
# IREE's cache evicts nothing. It keeps buffers only for so many sets of input shapes that recur.
_RECENT_SHAPES = 8
# A decoder's shapes never recur, but the block of its caches does. Each call leaves a few buffers
# of no further use beside that, and so many calls do not fill the cache with those.
_DECODER_CALLS_A_TRIM = 16

_FORM = operator.attrgetter("shape", "dtype", "__class__")
Form = tuple[object, ...]
"""The names that a call gives, and then the `_FORM` of each of its arrays."""


@dataclass(frozen=True)
class _Request:
    """The arguments of `load`."""

    threads: int | None
    function: str | None
    options: Options | None
    check_cpu: bool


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
    try:
        return Model(read_file(Path(path)), _Request(threads, function, options, check_cpu))
    except LoadError as error:
        raise LoadError(f"{path}: {error}") from None


def _unpickled(contents: bytes, request: _Request) -> "Model":
    return Model(read_contents(io.BytesIO(contents), len(contents)), request)


def _options_here(build: BuildInfo | None, request: _Request) -> Options:
    """Raises `LoadError` if this machine cannot run the build."""
    if build and build.options is None:
        raise LoadError("it was built for a GPU; run it with iree-run-module")
    if build and request.check_cpu and (obstacle := processor.obstacle(build)):
        raise LoadError(f"{obstacle}; compile it again with --device host")
    if (options := request.options) is None:
        cores = topology.current().threads
        options = (build and build.options) or Options(cores)
        options = replace(options, threads=min(options.threads, cores))
    return replace(options, threads=int(request.threads or options.threads))


class Model:
    """Call it with NumPy arrays, by position or by name. It returns one array, or a tuple.

    Threads may share it, and their calls take turns. A result is the caller's to keep and change.
    It works in a forked child, and a pickle of it holds the whole module.
    """

    def __init__(self, contents: mmap.mmap, request: _Request) -> None:
        self._contents, self._request = contents, request
        self._instance = iree.VmInstance()
        self._module = open_module(contents, self._instance)
        self._function = entry_point(self._module, request.function)
        options = _options_here(build_of(self._function), request)
        self._interface = interface = interface_of(self._function)
        self.inputs: tuple[TensorSpec, ...] = interface.inputs
        self.outputs: tuple[TensorSpec, ...] = interface.outputs
        # Each context has its own copy of a module's state.
        if interface.stateful or len(options.one_thread_elements) != len(self.inputs):
            options = replace(options, one_thread_elements=())
        self.options = options
        self._binder = Binder(self.inputs)
        self._squeezed = [i for i, spec in enumerate(self.outputs) if spec.squeezed]
        self._stateful = interface.stateful
        self._recent: dict[Form | None, Context] = {}
        self._calls_untrimmed = 0
        self._contexts = self._open_contexts()
        self._lock = threading.Lock()
        self._process = os.getpid()

    def __call__(self, /, *by_position: Any, **by_name: Any) -> Any:
        """Raises `CallError` for a wrong name, type or shape."""
        if self._process != os.getpid():
            self._move_to_this_process()
        arrays = (*by_position, *by_name.values())
        try:
            form = (*by_name, *map(_FORM, arrays))
        except AttributeError:
            form = None
        with self._lock:
            if (context := self._recent.get(form)) is None:
                arrays, context = self._bound(by_position, by_name)
            results = context.call(arrays)
        for position in self._squeezed:
            results[position] = results[position].squeeze()
        return results[0] if len(results) == 1 else tuple(results)

    def with_cache(self) -> Decoder:
        """A decoder that keeps the keys and values of one batch, and has no tokens yet.

        A model may have any number of them, which share its weights and its threads.
        """
        if self._interface.caches is None:
            raise CallError(
                "the module names no cache: no output of its ONNX model is an input with new "
                "tokens after it, or is called `present` where an input is called `past`"
            )
        return Decoder(self._interface, self, self._turn)

    def twin(self) -> "Model":
        """The same module loaded again, for calls side by side. They share the weights."""
        return Model(self._contents, self._request)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, side)) for side in (self.inputs, self.outputs))
        return f"<Model ({inputs}) -> ({outputs})>"

    def __reduce__(self) -> tuple[Any, ...]:
        if self._may_hold_state:
            raise pickle.PicklingError(
                "the model may hold state from its calls, which a pickle would lose"
            )
        return _unpickled, (self._contents[:], self._request)

    @property
    def _may_hold_state(self) -> bool:
        return self._stateful and bool(self._recent)

    @contextmanager
    def _turn(self, elements: Iterable[int]) -> Generator[Context]:
        """For a call whose shapes are new, as each of a decoder's are."""
        if self._process != os.getpid():
            self._move_to_this_process()
        with self._lock:
            context = self._contexts[self.options.threads_for(elements)]
            context.allocator.trim()
            yield context

    def _open_contexts(self) -> dict[int, Context]:
        options, code = self.options, (self._instance, self._module, self._function)
        counts = {options.threads, 1 if options.one_thread_elements else options.threads}
        return {threads: Context(*code, replace(options, threads=threads)) for threads in counts}

    def _move_to_this_process(self) -> None:
        """After a fork, the workers are gone, and so is any thread that was in a call."""
        with opening:
            if self._process == os.getpid():
                return
            if not self._may_hold_state:
                self._contexts, self._recent = self._open_contexts(), {}
            elif self.options.threads > 1 or self._lock.locked():
                raise CallError(
                    "the model may hold state from calls before the fork, which cannot follow it "
                    "here; fork before its first call, or load it in this process"
                )
            self._lock = threading.Lock()
            self._process = os.getpid()

    def _bound(
        self, by_position: Sequence[Any], by_name: Mapping[str, Any]
    ) -> tuple[Sequence[Array], Context]:
        """Checks a call. One that gives arrays in order, in a form that recurs, skips this.

        Each line of Python costs up to a microsecond once a call has pushed it out of the caches.
        """
        arrays = self._binder.bind(by_position, by_name)
        forms = tuple(map(_FORM, arrays))
        if (context := self._recent.get(forms)) is None:
            context = self._context_for_new(forms, arrays)
        given = (*by_position, *by_name.values())
        if self._binder.are_in_order(by_name) and all(map(operator.is_, arrays, given)):
            self._recent[*by_name, *forms] = context
        return arrays, context

    def _context_for_new(self, form: Form, arrays: list[Array]) -> Context:
        self._binder.check_shapes(arrays)
        context = self._contexts[self.options.threads_for(array.size for array in arrays)]
        self._calls_untrimmed = (self._calls_untrimmed + 1) % _DECODER_CALLS_A_TRIM
        if self._interface.caches is None or not self._calls_untrimmed:
            context.allocator.trim()
        if len(self._recent) >= 2 * _RECENT_SHAPES:
            self._recent.clear()
        self._recent[form] = context
        return context
