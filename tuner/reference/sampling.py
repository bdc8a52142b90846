"""The child process that has the reference answer some valid calls: `python -m … FILE`."""

import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ...models.typical import Case
from ...runtime.buffers import Array
from ..measuring.tensors import is_informative
from .closeness import holds_floats, widened
from .engines import NotComputed, Rejected, Run, onnx_runtime
from .feeds import WAYS, Feeds
from .messages import REAL, Arrays, Sample, SampleRequest, Samples
from .stepping import Stepper

_SECONDS = 4
"""Of the processor. Once a call is answered, none starts that is expected to end later."""
_SMALL = 8
"""But a case that is so many times smaller than the first is always run."""
_SECONDS_FOR_THE_FIRST = 30
"""The first case is the one that is tuned. A small one runs before it, and foretells its time."""


@dataclass(frozen=True)
class _Attempt:
    feed: dict[str, Array]
    outputs: list[Array] = field(default_factory=list[Array])
    refusal: Exception | None = None
    is_disputed: bool = False
    """Whether ONNX Runtime refuses what the reference evaluator answers."""

    @property
    def merit(self) -> int:
        if self.refusal:
            return int(isinstance(self.refusal, Rejected))
        has_nan = any(np.isnan(widened(x)).any() for x in self.outputs if holds_floats(x))
        return 2 if self.is_disputed else 3 + is_informative(self.outputs) * (2 - has_nan)


_BEST = 5


class _Sampler:
    def __init__(self, request: SampleRequest) -> None:
        self._request, self._stepper = request, Stepper(request.file)
        self._feeds = Feeds(self._stepper, request.specs, request.seed)
        self._whole: Run | None = None
        if not self._stepper.is_random:
            with suppress(NotComputed):
                self._whole = onnx_runtime(request.file.path)
        self._ways, self._samples = list(WAYS), list[Sample]()
        self._obstacle: str | None = None
        self._start = time.process_time()
        self._timed: list[tuple[int, float]] = []
        """The scale of each case that was answered, and its seconds."""

    def samples(self) -> Samples:
        request, inputs = self._request, dict[str, tuple[Path, ...]]()
        real = {request.specs[i].name: np.load(path) for i, path in request.real.items()}
        first = min(range(request.typical), key=lambda i: request.cases[i].scale)
        order = dict.fromkeys([first, *range(len(request.cases))])
        calls = [(0, real)] * bool(real) + [(i, {}) for i in order]
        for number, given in calls:
            case, best = request.cases[number], None
            for choice in range(self._feeds.choices(given)):
                if self._has_time(case):
                    attempt = self._best_attempt(case, choice, given)
                    self._keep(attempt, case, bool(given), number < request.typical)
                    best = attempt if best is None or attempt.merit > best.merit else best
            if request.saves_inputs:
                feed = best.feed if best else self._feeds.feed(case, self._ways[0], 0, given)
                inputs[REAL if given else str(case)] = self._saved(feed, len(inputs))
        by_evaluator = self._whole is None and self._stepper.used_evaluator
        return Samples(
            reference="ONNX's reference evaluator" if by_evaluator else "ONNX Runtime",
            samples=tuple(self._samples),
            inputs=inputs,
            obstacle=self._obstacle,
        )

    def _has_time(self, case: Case) -> bool:
        tuned = self._request.cases[0]
        if not self._timed or _SMALL * case.scale <= tuned.scale:
            return True
        expected = min(seconds * max(case.scale / scale, 1) for scale, seconds in self._timed)
        limit = _SECONDS_FOR_THE_FIRST if case == tuned else _SECONDS
        return time.process_time() - self._start + expected < limit

    def _best_attempt(self, case: Case, choice: int, given: Mapping[str, Array]) -> _Attempt:
        """Once a way has proved good, a case that it fails at is invalid for its sizes."""
        attempts: list[_Attempt] = []
        is_complete = len(given) == len(self._request.specs)
        for way in self._ways[:1] if is_complete else self._ways:
            start = time.process_time()
            attempts.append(self._attempt(self._feeds.feed(case, way, choice, given)))
            if not attempts[-1].refusal:
                self._timed.append((case.scale, time.process_time() - start))
            if attempts[-1].merit == _BEST:
                self._ways = self._ways if is_complete else [way]
                break
        return max(attempts, key=lambda attempt: attempt.merit)

    def _attempt(self, feed: dict[str, Array]) -> _Attempt:
        refusal = None
        try:
            if self._whole:
                return _Attempt(feed, self._whole(feed))
        except (Rejected, NotComputed) as error:
            refusal = error
        try:
            return _Attempt(feed, self._stepper.outputs(feed), None, isinstance(refusal, Rejected))
        except (Rejected, NotComputed) as error:
            return _Attempt(feed, refusal=error.with_traceback(None))

    def _keep(self, attempt: _Attempt, case: Case, is_real: bool, is_typical: bool) -> None:
        sizes = " ".join(filter(None, [str(case), *self._feeds.flags(attempt.feed)]))
        label = REAL if is_real else f"at {sizes}" if sizes else "on seeded inputs"
        if attempt.refusal:
            self._obstacle = self._obstacle or f"{label}, {attempt.refusal}"
        if isinstance(attempt.refusal, NotComputed):
            return
        path = self._request.folder / f"sample{len(self._samples)}"
        Arrays(attempt.feed, attempt.outputs).save(path)
        is_due = is_typical and not attempt.is_disputed
        sample = Sample(
            label=label,
            arrays=path,
            answer="error" if attempt.refusal else "due" if is_due else "optional",
            refusal=attempt.refusal and str(attempt.refusal),
            informative=not attempt.refusal and is_informative(attempt.outputs),
        )
        self._samples.append(sample)

    def _saved(self, feed: Mapping[str, Array], number: int) -> tuple[Path, ...]:
        paths = tuple(self._request.folder / f"input{number}.{i}.npy" for i in range(len(feed)))
        for path, array in zip(paths, feed.values(), strict=True):
            np.save(path, array.astype(np.float32) if array.dtype.kind == "V" else array)
        return paths


def main(request: SampleRequest) -> Samples:
    try:
        return _Sampler(request).samples()
    except NotComputed as error:
        return Samples(obstacle=str(error))


if __name__ == "__main__":
    asked = SampleRequest.model_validate_json(Path(sys.argv[1]).read_bytes())
    print(f"\n{main(asked).model_dump_json()}")
