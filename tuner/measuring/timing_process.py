"""The child process that runs candidates, in a fork for each folder that it is sent.

The fork reads comparison.json there, and appends a line to `results` as each candidate ends.
"""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ...compiler.iree.dtypes import DTYPES
from ...models.work import Timing
from ...system.forking import serve
from .comparison import Comparison, Result, Runnable
from .disturbance import ServiceLoad
from .profiles import Profile, usual_profile
from .sessions import Session, Timer, open_session
from .statistics import Pair, speedup, spread, summarize
from .tensors import Array, generate, is_informative, mismatch
from .tools import ToolSession

_ROUNDS_BEFORE_GIVING_UP = 2
_RETAKES = 3
_CALM_SPREAD = 0.03
_PROFILE_RUNS = 4
_THREADED_CHECK_SECONDS = 1.5


class Comparer:
    def __init__(self, comparison: Comparison, folder: Path) -> None:
        self.comparison, self.folder = comparison, folder
        for fallback in (False, True):
            self.inputs = generate(comparison.inputs, comparison.seed, fallback)
            reference_session = open_session(
                comparison.reference_machine, comparison, self.inputs, folder
            )
            self.reference = self._outputs(reference_session, comparison.reference)
            self.informative = is_informative(self._computed(self.reference))
            if self.informative:
                break
        same = comparison.machine == comparison.reference_machine
        self.session = (
            reference_session
            if same
            else open_session(comparison.machine, comparison, self.inputs, folder)
        )

    def result(self, candidate: Runnable) -> Result:
        """Checks a candidate's outputs and, if they are right, times it."""
        exact, tolerance = not candidate.vouched, candidate.tolerance or self.comparison.tolerance
        references = self._outputs(self.session, candidate) if candidate.vouched else self.reference
        for outputs in self._checked_calls(candidate):
            pairs = zip(outputs, references, strict=True)
            exact &= all(output.tobytes() == reference.tobytes() for output, reference in pairs)
            if not exact and (wrong := mismatch(outputs, references, tolerance)):
                return Result(status="wrong-output", detail=wrong)
        timing = self._time(candidate) if self.comparison.rounds else None
        if self.comparison.rounds and timing is None:
            return Result(status="disturbed", detail="the service was busy during every attempt")
        if not self.informative:
            detail = "the reference output is constant or NaN, which proves nothing"
            return Result(status="unchecked", detail=detail, timing=timing)
        return Result(status="ok", exact=exact, timing=timing)

    def profiles(self) -> list[Profile | None]:
        """Returns each candidate's. Their runs alternate, against drift."""
        if not self.comparison.profile:
            return [None for _ in self.comparison.candidates]
        tools = ToolSession(self.comparison.machine, self.comparison, self.inputs, self.folder)
        samples = [list[Profile]() for _ in self.comparison.candidates]
        for _ in range(min(3, self.comparison.loads)):
            for candidate, sample in zip(self.comparison.candidates, samples, strict=True):
                sample += tools.profiles(candidate, _PROFILE_RUNS)
        return [usual_profile(sample) for sample in samples]

    def _checked_calls(self, build: Runnable) -> Iterator[list[Array]]:
        """A fault in how threads share memory shows in only some calls."""
        threaded = build.runtime is not None and build.runtime.threads > 1
        deadline = time.monotonic() + _THREADED_CHECK_SECONDS
        for _ in range(self.comparison.threaded_calls if threaded else 1):
            yield self._outputs(self.session, build)
            if time.monotonic() > deadline:
                return

    def _outputs(self, session: Session, build: Runnable) -> list[Array]:
        outputs = session.outputs(build)
        if not self.comparison.as_bytes:
            return outputs
        types = [DTYPES[tensor.type] for tensor in self.comparison.inputs if tensor.written]
        return [output.view(dtype) for output, dtype in zip(outputs, types, strict=True)]

    def _computed(self, outputs: list[Array]) -> list[Array]:
        """Returns the elements that a probe wrote. Padding keeps the input's values."""
        if not self.comparison.as_bytes:
            return outputs
        pairs = zip(self.inputs, self.comparison.inputs, strict=True)
        before = [array for array, tensor in pairs if tensor.written]
        return [
            new if new.dtype == np.bool_ and np.any(new != old) else new[new != old]
            for new, old in zip(outputs, before, strict=True)
        ]

    def _time(self, candidate: Runnable) -> Timing | None:
        for _ in range(_RETAKES):
            service = ServiceLoad()
            loads = [
                self._one_load(candidate, swap=i % 2 == 1) for i in range(self.comparison.loads)
            ]
            if not service.was_busy() or max(map(spread, loads)) < _CALM_SPREAD:
                return summarize(loads, self.comparison.repeats)
        return None

    def _one_load(self, candidate: Runnable, swap: bool) -> list[Pair]:
        builds = [self.comparison.baseline, candidate]
        order = [1, 0] if swap else [0, 1]
        timers: dict[int, Timer] = {side: self.session.load(builds[side]) for side in order}
        for timer in timers.values():
            timer()
        pairs: list[Pair] = []
        while len(pairs) < self.comparison.rounds:
            seconds = {side: timers[side]() for side in order}
            pairs.append((seconds[0], seconds[1]))
            order.reverse()
            enough = len(pairs) >= _ROUNDS_BEFORE_GIVING_UP
            if enough and speedup(pairs) < self.comparison.give_up_below:
                break
        return pairs


def main(folder: Path) -> None:
    comparison = Comparison.model_validate_json((folder / "comparison.json").read_bytes())
    comparer = Comparer(comparison, folder)
    with (folder / "results").open("a", buffering=1) as results:
        for candidate, profile in zip(comparison.candidates, comparer.profiles(), strict=True):
            result = comparer.result(candidate)
            found = {"profile": profile.seconds, "profiled_run": profile.run} if profile else {}
            print(result.model_copy(update=found).model_dump_json(), file=results)
            if result.status == "wrong-output":
                return  # It may have written out of bounds too, so the rest get a new process.


if __name__ == "__main__":
    serve(main)
