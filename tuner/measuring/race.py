"""The child process that races builds of a model in turns: `python -m … RACE`."""

import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from math import inf
from pathlib import Path
from statistics import median

import numpy as np
from pydantic import Field

from ...models.errors import BadInput
from ...models.job import Difference, Report
from ...models.size_names import size_name
from ...models.typical import Case
from ...models.values import Record
from ...models.wording import threads_text
from ...models.work import Timing
from ...runtime import CallError, LoadError, Model, Options, load
from ...runtime.buffers import Array
from .peers import ONNX_RUNTIME, Call, installed_peers
from .single_run import completed, read_inputs
from .statistics import summarize

_TURN_S = 0.03
_LEAST_ROUNDS = 6
# The interval counts each of so many stretches of the race as one sample.
_STRETCHES = 6
_TRIAL_TURNS, _MOST_TRIAL_S = 5, 4
# A setting that takes so many times as long as another gets no more turns.
_HOPELESS = 1.5
# Cold caches and sleeping workers add nothing to a call that takes so long.
_LONG_CALL_S = 0.2
_IDLE_POLL_S = 0.005
_MOST_IDLE_POLLS = 100


class Entrant(Record):
    module: Path
    options: Options

    @classmethod
    def stock(cls, module: Path, threads: int) -> "Entrant":
        """A module under IREE's own runtime options."""
        options = Options(threads, allocator="heap", worker_spin_us=0, caller_yields=False)
        return cls(module=module, options=options)


class Race(Record):
    tuned: Entrant
    default: Entrant | None = None
    function: str | None = None
    onnx: Path | None = None
    inputs: dict[str, Path]
    threads: int
    seed: int
    sizes: Case = Field(default=Case(), description="For the inputs that are made up.")
    seconds: float = Field(default=0, description="With none, only outputs are compared.")


class Contender(Record):
    name: str
    settings: str
    seconds: float | None = None
    timing: Timing | None = Field(default=None, description="The tuned build against this one.")
    difference: Difference | None = Field(default=None, description="From the tuned build.")


class RaceResult(Record):
    tuned: Contender
    others: tuple[Contender, ...]
    notes: tuple[str, ...] = ()
    sizes: dict[str, int] = Field(default={}, description="The values of the dynamic sizes.")
    by_size: tuple["RaceResult", ...] = Field(
        default=(), description="A race for each typical size, this one among them."
    )
    report: Report | None = Field(default=None, description="The tuned build's time by layer.")


@dataclass(frozen=True)
class Racer:
    name: str
    settings: str
    run: Callable[[], Sequence[Array]]


def hold(race: Race) -> RaceResult:
    tuned = load(race.tuned.module, function=race.function, options=race.tuned.options)
    given = read_inputs(tuned.inputs, race.inputs)
    inputs = completed(tuned.inputs, given, race.seed, race.sizes.by_place)
    runners, notes = [_iree("tiletune", tuned, inputs)], list[str]()
    outputs = [runners[0].run()]
    if race.default:
        default = load(race.default.module, function=race.function, options=race.default.options)
        runners.append(_iree("IREE's default", default, inputs))
    for peer in installed_peers() if race.seconds else [ONNX_RUNTIME]:
        try:
            if race.onnx:
                calls = peer.open(race.onnx, tuned.inputs, race.threads if race.seconds else 1)
                runners.append(fastest(peer.name, calls, inputs))
        except Exception as error:  # Their errors share no narrower class.
            notes.append(peer.cannot_run(error))
    outputs += [runner.run() for runner in runners[1:]]
    times = rounds(runners, race.seconds)
    first, *others = (
        Contender(
            name=runner.name,
            settings=runner.settings,
            seconds=median(times[i]) if times[i] else None,
            timing=_timing(times[i], times[0]) if i and times[i] else None,
            difference=difference(outputs[0], outputs[i]) if i else None,
        )
        for i, runner in enumerate(runners)
    )
    shapes = [array.shape for array in inputs.values()]
    sizes = {
        size_name(spec.name, axis, name): shapes[position][axis]
        for position, spec in enumerate(tuned.inputs)
        for axis, name in enumerate(spec.shape or ())
        if not isinstance(name, int)
    }
    return RaceResult(tuned=first, others=tuple(others), notes=tuple(notes), sizes=sizes)


def difference(outputs: Sequence[Array], references: Sequence[Array]) -> Difference:
    worst = (0.0, 0.0)
    for pair in zip(outputs, references, strict=True):
        got, expected = (
            np.asarray(x, np.complex128 if x.dtype.kind == "c" else float) for x in pair
        )
        finite = np.isfinite(got)
        if got.shape != expected.shape or not np.array_equal(
            np.where(finite, 0, got), np.where(np.isfinite(expected), 0, expected), equal_nan=True
        ):
            return Difference(absolute=None, relative=None)
        if gap := float(np.abs(got[finite] - expected[finite]).max(initial=0)):
            worst = max(worst, (gap / (float(np.abs(expected[finite]).max()) or gap), gap))
    return Difference(absolute=worst[1], relative=worst[0])


def _iree(name: str, model: Model, inputs: Mapping[str, Array]) -> Racer:
    arrays = list(inputs.values())
    threads = model.options.threads_for(array.size for array in arrays)
    run = (lambda: [model(*arrays)]) if len(model.outputs) == 1 else lambda: model(*arrays)
    return Racer(name, threads_text(threads), run)


def fastest(name: str, calls: Mapping[str, Call], inputs: Mapping[str, Array]) -> Racer:
    """A peer under the best of its settings for these inputs."""
    runners = [Racer(name, settings, partial(call, inputs)) for settings, call in calls.items()]
    for runner in runners:
        runner.run()  # So that it fails here, if it does.
    best, deadline = dict.fromkeys(runners, inf), time.monotonic() + _MOST_TRIAL_S
    for _ in range(_TRIAL_TURNS):
        if len(best) > 1:
            best = {runner: min(seconds, _turn(runner)) for runner, seconds in best.items()}
            best = {x: y for x, y in best.items() if y < _HOPELESS * min(best.values())}
        if time.monotonic() > deadline:
            break
    return min(best, key=best.__getitem__)


def rounds(runners: Sequence[Racer], seconds: float) -> list[list[float]]:
    """Each runner's time in every round. The order turns round, so that no place is favoured."""
    times: list[list[float]] = [[] for _ in runners]
    order, deadline = list(range(len(runners))), time.monotonic() + seconds
    while seconds and (time.monotonic() < deadline or len(times[0]) < _LEAST_ROUNDS):
        for i in order:
            times[i].append(_turn(runners[i]))
        order.reverse()
    return times


def _turn(runner: Racer) -> float:
    _await_idle()
    return usual_seconds(runner.run)


def usual_seconds(call: Callable[[], object]) -> float:
    """The median of calls in a row, after one that warms the caches and wakes the workers."""
    start = time.perf_counter()
    call()
    marks = [time.perf_counter()]
    if marks[0] - start > _LONG_CALL_S:
        return marks[0] - start
    while marks[-1] - marks[0] < _TURN_S:
        call()
        marks.append(time.perf_counter())
    return float(np.median(np.diff(marks)))


def _await_idle() -> None:
    """The last runner's workers may still spin, and would take the next one's cores."""
    for _ in range(_MOST_IDLE_POLLS):
        before = time.process_time()
        time.sleep(_IDLE_POLL_S)
        if time.process_time() - before < _IDLE_POLL_S / 10:
            return


def _timing(theirs: list[float], ours: list[float]) -> Timing:
    pairs, count = list(zip(theirs, ours, strict=True)), len(ours)
    ends = [count * stretch // _STRETCHES for stretch in range(_STRETCHES + 1)]
    return summarize([pairs[start:end] for start, end in pairwise(ends)], repeats=1)


if __name__ == "__main__":
    try:
        print(f"\n{hold(Race.model_validate_json(sys.argv[1])).model_dump_json()}")
    except (BadInput, CallError, LoadError) as error:
        print(f"\n{error}")
        sys.exit(2)
