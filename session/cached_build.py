"""A build from the cache, as one session uses it: its module, and the verdicts on it."""

import itertools
import os
import time
from contextlib import suppress
from dataclasses import astuple
from typing import Any

from ..runtime import load
from .cache import RETRY_AFTER_S, BuildRecord, CacheEntry, read, write
from .identity import digest_of
from .process import exclusive
from .sizes import Arrays, SizeVerdict, SizeVerdicts

_NARROW_DEFEAT = 0.7


class CachedBuild:
    def __init__(self, entry: CacheEntry, record: BuildRecord, arguments_key: str) -> None:
        self.entry, self.record = entry, record
        self._file = entry.folder / f"{record.module}-{arguments_key}.json"
        self.verdicts = SizeVerdicts()
        self.read_verdicts()
        self._models: list[Any] = []
        self._idle: list[Any] = []
        self._most_models, self._turns = 0, itertools.count()

    def read_verdicts(self) -> None:
        """Adds those that other processes have reached."""
        stored = (SizeVerdict(tuple(sizes), *rest) for sizes, *rest in read(self._file) or ())
        valid = (
            x
            for x in stored
            if x.won or (x.speedup or 0) < _NARROW_DEFEAT or time.time() - x.made < RETRY_AFTER_S
        )
        self.verdicts = SizeVerdicts([*valid, *self.verdicts.all.values()])

    def add(self, verdict: SizeVerdict, save: bool) -> None:
        self.verdicts = SizeVerdicts([*self.verdicts.all.values(), verdict])
        if save:
            write(self._file, [*(read(self._file) or ()), astuple(verdict)])

    def load(self) -> None:
        """Raises `OSError` or `LoadError` if the module is gone or damaged."""
        with exclusive:
            if self._models:
                return
            path = self.entry.module(self.record)
            if digest_of(path) != self.record.module:
                raise OSError("its content has changed")
            model = load(path)
            self._most_models = max(2, (os.cpu_count() or 1) // model.options.threads)
            self._models, self._idle = [model], [model]

    def unload(self) -> None:
        with exclusive:
            self._models, self._idle = [], []

    def run(self, arrays: Arrays) -> Arrays:
        """Raises `CallError`. Threads get a model each while cores are left, and then share."""
        idle = self._idle
        try:
            model, is_ours = idle.pop(), True
        except IndexError:
            model, is_ours = self._another_model()
            idle = self._idle
        try:
            results = model(*arrays)
        finally:
            if is_ours:
                idle.append(model)
        return list(results) if type(results) is tuple else [results]  # pyright: ignore

    def _another_model(self) -> tuple[Any, bool]:
        self.load()
        with suppress(IndexError):
            return self._idle.pop(), True
        if len(self._models) >= self._most_models:
            return self._models[next(self._turns) % len(self._models)], False
        with exclusive:
            self._models.append(model := self._models[0].twin())
        return model, True
