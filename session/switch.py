"""Decides who answers each call: ONNX Runtime, or our build where it is proved right and faster.

1. ONNX Runtime answers, and the sizes of the calls are noted.
2. A thread has the model built and checked in a child process, or finds that in the cache.
3. At each size that no verdict covers, the two are compared and timed on a real call's inputs.
4. Our build answers at the sizes where it won. If nothing else is needed, ONNX Runtime is let go.
"""

import atexit
import os
import threading
import time
import weakref
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np

from . import trial
from .arguments import SessionArguments
from .cache import BuildRecord, CacheEntry, read, write
from .cached_build import CachedBuild
from .child import BuildOrder, build_in_child
from .fallback import Fallback
from .identity import ModelSource, store_version
from .metadata import Description, describe, obstacle_in
from .process import cache_lock, exclusive, exiting
from .sizes import Arrays, CallSizes, SizeVerdict, Traffic, dynamic_axes, nearest
from .status import SessionStatus, status_of_build

_GATHER_S = (1, 4)
"""For so long, sizes are gathered before a build starts. It starts sooner once the calls pause, so
that it does not slow an application's first answer, which may take many calls."""
_TRIAL_SHARE = 0.1
"""A call is held up for a trial only while trials have taken less of the session's life."""
_IDLE_POLL_S = 0.5
_LONGEST_QUEUE_S = 30
_ARRAY = frozenset({np.ndarray})

_switches: "weakref.WeakSet[Switch]" = weakref.WeakSet()


class Switch:
    def __init__(self, model: str | bytes, arguments: SessionArguments, waits: bool) -> None:
        """With `waits`, a call that no verdict covers waits for one."""
        self.source, self._arguments, self._waits = ModelSource(model), arguments, waits
        self.fallback = Fallback(self.source, arguments)
        self.obstacle = arguments.obstacle
        """Why ONNX Runtime answers all calls from now on, if it does."""
        self.build: CachedBuild | None = None
        self.calls = self.our_calls = 0
        self._held: int | None = None
        self._traffic, self._latest = Traffic(), None
        self._born, self._trial_s = time.time(), 0.0
        self._closed = self._met_defeat = False
        self._needs_builder, self._problem = True, None
        self._preparing, self._hurry = threading.Lock(), threading.Event()
        self._thread: threading.Thread | None = None

        self.description = self._open(model)
        inputs, outputs = self.description["inputs"], self.description["outputs"]
        self._inputs: list[str] = [x["name"] for x in inputs]
        self._outputs = {x["name"]: position for position, x in enumerate(outputs)}
        self._axes = dynamic_axes(inputs)
        if obstacle := self.obstacle or obstacle_in(self.description):
            self.retire(obstacle)
        _switches.add(self)

    def run(self, names: Any, feed: Any, run_options: Any) -> Any:
        self.calls += 1
        if self.obstacle or run_options is not None or not (call := self._read_call(names, feed)):
            return self.fallback.get().run(names, feed, run_options)
        arrays, sizes = call
        self._latest, build = sizes, self.build
        verdict = build and build.verdicts.at(sizes)
        if verdict and not self._needs_builder:
            return self._answer(names, feed, arrays, verdict)
        started = time.perf_counter()
        results = self._answer(names, feed, arrays, verdict)
        self._traffic.note(sizes, arrays, time.perf_counter() - started)
        if self._needs_builder:
            self._start_thread()
        if self._waits:
            self._decide_all()
            if not verdict and (verdict := self._verdict_at(sizes)) and verdict.won:
                return self._answer(names, feed, arrays, verdict)
        elif build and self._trial_s <= _TRIAL_SHARE * (time.time() - self._born):
            self._try(sizes, arrays, patience_s=0)
        return results

    def wait(self) -> None:
        self._decide_all()
        self._drop_unused()

    @property
    def status(self) -> SessionStatus:
        build, sizes = self.build, self._latest
        if self.obstacle or build is None:
            waiting = (
                "its build is not ready" if self._thread else "no call has asked for a build yet"
            )
            return SessionStatus("onnxruntime", self.obstacle or waiting)
        verdict = build.verdicts.best if sizes is None else build.verdicts.at(sizes)
        return status_of_build(verdict, self._problem)

    def retire(self, obstacle: str) -> None:
        self.obstacle, self.build, self._needs_builder = obstacle, None, False
        self._traffic.samples.clear()

    def close(self) -> None:
        """The application has dropped the session. A build goes on, for the next one."""
        self._closed = True
        self.fallback.close()
        if self.build:
            self.build.unload()
        if self._held is not None:
            os.close(self._held)
            self._held = None

    def _open(self, model: str | bytes) -> Description:
        """Leaves ONNX Runtime closed if the cache has a build that won under these arguments."""
        described = None
        if not self.obstacle:
            with suppress(Exception):  # The first call meets the same trouble, and reports it.
                if self.source.may_be_cached():
                    entry = self.source.entry(self._arguments.threads)
                    described = read(entry.folder / f"{self._arguments.key}.json")
                    if record := entry.record():
                        self._needs_builder = not _is_current(record)
                        self._adopt(entry, record)
        build = self.build
        has_won = build and (best := build.verdicts.best) and best.won
        if described and build and has_won and self._load(build) and self.fallback.can_return():
            return described
        self.fallback.open(model)
        return describe(self.fallback.session)

    def _read_call(self, names: Any, feed: Any) -> tuple[Arrays, CallSizes] | None:
        """None for anything but plain arrays for exactly the model's inputs, and known outputs."""
        try:
            arrays: Arrays = [feed[name] for name in self._inputs] if isinstance(feed, dict) else []
            if len(feed) != len(arrays) or not _ARRAY.issuperset(map(type, arrays)):  # pyright: ignore
                return None
            if names is not None and not (
                type(names) in (list, tuple) and len(self._outputs.keys() & names) == len(names)
            ):
                return None
            return arrays, tuple([arrays[i].shape[axis] for i, axis in self._axes])
        except (KeyError, IndexError, TypeError):
            return None

    def _answer(self, names: Any, feed: Any, arrays: Arrays, verdict: SizeVerdict | None) -> Any:
        if verdict and verdict.won and (build := self.build):
            try:
                results = build.run(arrays)
            except Exception:  # ONNX Runtime answers, or raises what the application expects.
                pass
            else:
                self.our_calls += 1
                if self.fallback.session is not None and self.fallback.is_idle():
                    self.fallback.release()
                return [results[self._outputs[name]] for name in names] if names else results
        self._met_defeat |= verdict is not None
        return self.fallback.get().run(names, feed)

    def _verdict_at(self, sizes: CallSizes) -> SizeVerdict | None:
        build = self.build
        return build.verdicts.at(sizes) if build else None

    def _start_thread(self) -> None:
        with exclusive:
            if not self._needs_builder or not self._preparing.acquire(blocking=False):
                return
            self._needs_builder = False
            self._thread = threading.Thread(target=self._work, name="tiletune", daemon=True)
            try:
                self._thread.start()
            except RuntimeError as error:
                self._preparing.release()
                self.retire(f"it could not be built: {error}")

    def _work(self) -> None:
        """The background thread. It builds, and then runs trials whenever the process is idle."""
        try:
            self._gather()
            problem = self._prepare()
        except Exception as error:  # Nothing that goes wrong here may reach the application.
            problem = str(error) or type(error).__name__
        if problem and self.build:
            self._problem = problem
        elif problem and not self.obstacle:
            self.retire(f"it could not be built: {problem}")
        self._preparing.release()
        while not (exiting.wait(_IDLE_POLL_S) or self._closed or self._hurry.is_set()):
            if not (pending := self._undecided()):
                return self._drop_unused()
            if trial.is_quiet(_IDLE_POLL_S / 10):
                self._try(*pending[0], patience_s=0)
        return None

    def _gather(self) -> None:
        pause_s, most_s = _GATHER_S
        for _ in range(most_s // pause_s):
            calls = self.calls
            if self._hurry.wait(pause_s) or self.calls == calls:
                return

    def _prepare(self) -> str | None:
        """Adopts the cache's build, which the child makes unless it is there. Returns why not."""
        entry, said = self.source.entry(self._arguments.threads), None

        def is_done() -> bool:
            record = entry.record()
            return record is not None and (_is_current(record) or record.made > self._born)

        # One build runs at a time. A dropped session's is not worth a place in the queue.
        with cache_lock("build", lambda: is_done() or self._closed or exiting.is_set()) as lock:
            if lock is not None and not (is_done() or self.obstacle):
                said = build_in_child(self._order(entry), lock)
            if (record := entry.record()) and not (self._closed or self.obstacle):
                self._adopt(entry, record)
        return None if lock is None or is_done() else said or "the builder ended without a result"

    def _order(self, entry: CacheEntry) -> BuildOrder:
        cases, samples = self._traffic.typical(), self._traffic.samples.copy()
        typical = {
            f"arg{position}.{axis}": [case[i] for case in cases]
            for i, (position, axis) in enumerate(self._axes)
        }
        near = nearest(cases[len(cases) // 2], samples)
        arrays = next(iter(samples.values())) if near is None else samples[near]
        sample = dict(zip(self._inputs, arrays, strict=True))
        source, threads = self.source, self._arguments.threads
        model = source.path or source.data or b""
        return BuildOrder(entry, source.name, model, source.content(), threads, typical, sample)

    def _adopt(self, entry: CacheEntry, record: BuildRecord) -> None:
        if record.refusal:
            return self.retire(record.refusal)
        self._held = entry.hold() if self._held is None else self._held
        self.fallback.model_copy = entry.model_copy
        if self.build and self.build.record.module == record.module:
            self.build.record = record
        else:
            self.build = CachedBuild(entry, record, self._arguments.key)
        return None

    def _load(self, build: CachedBuild) -> bool:
        """A module that is damaged is forgotten, and built again."""
        try:
            build.load()
        except (OSError, ValueError) as error:
            build.entry.forget()
            if self._thread:
                self.retire(f"its cached module cannot be used: {error}")
            else:
                self.build, self._needs_builder = None, True
            return False
        return True

    def _undecided(self) -> list[tuple[CallSizes, Arrays]]:
        samples = self._traffic.samples
        if not self._preparing.locked():
            for sizes in filter(self._verdict_at, list(samples)):
                samples.pop(sizes, None)
        return list(samples.copy().items()) if self.build else []

    def _decide_all(self) -> None:
        self._hurry.set()
        for _ in range(2):  # A module that turns out to be damaged is built again.
            if self._needs_builder and self._traffic.samples:
                self._start_thread()
            with self._preparing:
                pass
            for sizes, arrays in self._undecided():
                self._try(sizes, arrays, _LONGEST_QUEUE_S)

    def _try(self, sizes: CallSizes, arrays: Arrays, patience_s: float) -> None:
        """Reaches a verdict. Processes take turns, so that they do not time each other."""
        started = time.monotonic()
        with ExitStack() as turn:
            with suppress(OSError):  # A read-only cache has no locks.
                queue = cache_lock("trial", lambda: time.monotonic() - started >= patience_s)
                if turn.enter_context(queue) is None and not patience_s:
                    return
            with exclusive:
                if (build := self.build) and not (exiting.is_set() or self._closed):
                    build.read_verdicts()
                    if not build.verdicts.at(sizes) and self._load(build):
                        self._race(build, sizes, arrays)
        self._undecided()
        self._trial_s += time.monotonic() - started

    def _race(self, build: CachedBuild, sizes: CallSizes, arrays: Arrays) -> None:
        feed, speedup = dict(zip(self._inputs, arrays, strict=True)), None
        with suppress(Exception):  # Inputs that either side refuses stay with ONNX Runtime.
            session = self.fallback.get()
            ours, theirs = build.run(arrays), session.run(None, feed)
            names, by_value = list(self._outputs), build.record.comparable
            if difference := trial.difference(names, ours, theirs, by_value):
                refusal = f"our build's answer is not ONNX Runtime's: {difference}"
                build.entry.save(BuildRecord(self.source.name, time.time(), refusal))
                return self.retire(refusal)
            del ours, theirs
            speedup = trial.speedup(lambda: build.run(arrays), lambda: session.run(None, feed))
        # After a fork ONNX Runtime has lost its workers, which other processes' sessions have not.
        is_fair = not self.fallback.is_inherited or self._arguments.threads == 1
        build.add(verdict := SizeVerdict(sizes, speedup, time.time()), save=is_fair)
        write(build.entry.folder / f"{self._arguments.key}.json", self.description)
        self._met_defeat |= not verdict.won
        return None

    def _drop_unused(self) -> None:
        """Lets go of the copy of the weights that no call so far has needed."""
        if (build := self.build) and (best := build.verdicts.best):
            if not best.won:
                build.unload()
            elif not self._met_defeat and self._load(build):
                self.fallback.release()

    def after_fork(self) -> None:
        """The thread is gone, so the next call starts another if the build had not ended."""
        self._needs_builder |= self._preparing.locked() and not self.obstacle
        self._preparing, self._hurry, self._thread = threading.Lock(), threading.Event(), None
        self.calls = self.our_calls = 0


def _is_current(record: BuildRecord) -> bool:
    return bool(record.refusal) or record.store_version == store_version()


def _after_fork() -> None:
    for switch in _switches:
        switch.after_fork()


@atexit.register
def _unload() -> None:  # pyright: ignore[reportUnusedFunction]
    """IREE's bindings complain of what is left at exit, and a thread of ours may hold a switch."""
    exiting.set()
    for switch in _switches:
        if switch.build:
            switch.build.unload()


os.register_at_fork(after_in_child=_after_fork)
