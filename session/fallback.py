"""ONNX Runtime's own session, which is open only while something needs it."""

import os
import time
from pathlib import Path
from typing import Any

from .arguments import SessionArguments
from .identity import ModelChanged, ModelSource, content_of, digest_of, weight_names
from .process import exclusive

_IDLE_S = 5
_inherited: list[Any] = []
"""Sessions from before a fork. Freeing one would wait for threads that are not there."""


class Fallback:
    def __init__(self, source: ModelSource, arguments: SessionArguments) -> None:
        self._source, self._arguments = source, arguments
        self.session: Any = None
        self.model_copy: Path | None = None
        """The cache's copy, for when the model's own files have changed or gone."""
        self.pinned = False
        """Whether the application may hold something of the session's, such as an I/O binding."""
        self._process, self._used, self._idle_s = os.getpid(), 0.0, _IDLE_S / 2

    @property
    def is_inherited(self) -> bool:
        return self.session is not None and self._process != os.getpid()

    def open(self, model: Any) -> None:
        self.session, self._process = self._arguments.open(model), os.getpid()
        # An application that needs it now and then soon stops paying for loads.
        self._used, self._idle_s = time.monotonic(), self._idle_s * 2

    def get(self) -> Any:
        self._used = time.monotonic()
        if (session := self.session) is not None:
            return session
        with exclusive:
            if self.session is None:
                self.open(self._source.data or self._model_file())
            return self.session

    def is_idle(self) -> bool:
        return time.monotonic() - self._used > self._idle_s

    def can_return(self) -> bool:
        """Whether it can be opened later, whatever happens to the model's own files."""
        return bool(self._source.data or (self.model_copy and self.model_copy.is_file()))

    def release(self) -> None:
        """Lets the weights go, if the session can be opened again. Calls in flight keep it."""
        from ..system.memory import release_freed_memory

        self._used = time.monotonic()
        if (
            self.session is not None
            and self.can_return()
            and not (self.pinned or self.is_inherited)
        ):
            with exclusive:
                self.session = None
            release_freed_memory()

    def close(self) -> None:
        if self.is_inherited:
            _inherited.append(self.session)
        self.session = None

    def _model_file(self) -> Path:
        if self._source.path and self._source.is_unchanged():
            return self._source.path
        copy = self.model_copy
        content = copy and copy.is_file() and content_of(copy, weight_names(copy), digest_of)
        if copy and content == self._source.content():
            return copy
        raise ModelChanged
