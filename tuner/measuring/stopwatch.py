"""The child process that runs candidates: `python -m … FOLDER`.

It reads FOLDER/contest.json, and appends a line to FOLDER/laps for each entrant as it ends.
"""

import sys
from collections import defaultdict
from pathlib import Path
from statistics import median

import numpy as np

from ...models.work import Timing
from .contest import Contest, Lap
from .disturbance import ServiceLoad
from .sessions import Session, Timer, open_session
from .statistics import Pair, speedup, spread, summarize
from .tensors import DTYPES, Array, generate, is_informative, mismatch
from .tools import ToolSession

_ROUNDS_BEFORE_GIVING_UP = 2
_RETAKES = 3
_CALM_SPREAD = 0.03
_PROFILE_RUNS = 4


class Stopwatch:
    def __init__(self, contest: Contest, folder: Path) -> None:
        self.contest, self.folder = contest, folder
        for fallback in (False, True):
            self.inputs = generate(contest.inputs, contest.seed, fallback)
            judge = open_session(contest.reference_machine, contest, self.inputs, folder)
            self.reference = self._outputs(judge, contest.reference)
            self.informative = is_informative(self._computed(self.reference))
            if self.informative:
                break
        same = contest.machine == contest.reference_machine
        self.session = (
            judge if same else open_session(contest.machine, contest, self.inputs, folder)
        )

    def lap(self, entrant: Path) -> Lap:
        outputs = self._outputs(self.session, entrant)
        pairs = zip(outputs, self.reference, strict=True)
        exact = all(output.tobytes() == reference.tobytes() for output, reference in pairs)
        if not exact and (wrong := mismatch(outputs, self.reference, self.contest.tolerance)):
            return Lap(status="wrong-output", detail=wrong)
        timing = self._time(entrant) if self.contest.rounds else None
        if self.contest.rounds and timing is None:
            return Lap(status="disturbed", detail="the service was busy during every attempt")
        if not self.informative:
            detail = "the reference output is constant or NaN, which proves nothing"
            return Lap(status="unchecked", detail=detail, timing=timing)
        return Lap(status="ok", exact=exact, timing=timing)

    def profiles(self) -> list[dict[str, float]]:
        """Where each entrant spends its time, from runs that take turns."""
        if not self.contest.profile:
            return [{} for _ in self.contest.entrants]
        tools = ToolSession(self.contest.machine, self.contest, self.inputs, self.folder)
        samples = [defaultdict[str, list[float]](list) for _ in self.contest.entrants]
        for _ in range(min(3, self.contest.loads)):
            for entrant, sample in zip(self.contest.entrants, samples, strict=True):
                for name, seconds in tools.profile(entrant, _PROFILE_RUNS).items():
                    sample[name].append(seconds)
        return [{name: median(times) for name, times in sample.items()} for sample in samples]

    def _outputs(self, session: Session, module: Path) -> list[Array]:
        outputs = session.outputs(module)
        if not self.contest.as_bytes:
            return outputs
        types = [DTYPES[tensor.type] for tensor in self.contest.inputs if tensor.written]
        return [output.view(dtype) for output, dtype in zip(outputs, types, strict=True)]

    def _computed(self, outputs: list[Array]) -> list[Array]:
        """A probe returns whole buffers, in which padding keeps the values that it came with."""
        if not self.contest.as_bytes:
            return outputs
        pairs = zip(self.inputs, self.contest.inputs, strict=True)
        before = [array for array, tensor in pairs if tensor.written]
        return [
            new if new.dtype == np.bool_ and np.any(new != old) else new[new != old]
            for new, old in zip(outputs, before, strict=True)
        ]

    def _time(self, entrant: Path) -> Timing | None:
        for _ in range(_RETAKES):
            service = ServiceLoad()
            loads = [self._one_load(entrant, swap=i % 2 == 1) for i in range(self.contest.loads)]
            if not service.was_busy() or max(map(spread, loads)) < _CALM_SPREAD:
                return summarize(loads, self.contest.repeats)
        return None

    def _one_load(self, entrant: Path, swap: bool) -> list[Pair]:
        modules = [self.contest.baseline, entrant]
        order = [1, 0] if swap else [0, 1]
        timers: dict[int, Timer] = {side: self.session.load(modules[side]) for side in order}
        for timer in timers.values():
            timer()
        pairs: list[Pair] = []
        while len(pairs) < self.contest.rounds:
            seconds = {side: timers[side]() for side in order}
            pairs.append((seconds[0], seconds[1]))
            order.reverse()
            enough = len(pairs) >= _ROUNDS_BEFORE_GIVING_UP
            if enough and speedup(pairs) < self.contest.give_up_below:
                break
        return pairs


def main(folder: Path) -> None:
    contest = Contest.model_validate_json((folder / "contest.json").read_bytes())
    stopwatch = Stopwatch(contest, folder)
    with (folder / "laps").open("a", buffering=1) as laps:
        for entrant, profile in zip(contest.entrants, stopwatch.profiles(), strict=True):
            lap = stopwatch.lap(entrant)
            print(lap.model_copy(update={"profile": profile}).model_dump_json(), file=laps)
            if lap.status == "wrong-output":
                return  # It may have written out of bounds too, so the rest get a new process.


if __name__ == "__main__":
    main(Path(sys.argv[1]))
