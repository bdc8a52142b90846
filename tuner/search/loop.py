"""The tuning loop."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass

from ...models.job import Progress
from ...models.work import DispatchWork
from ...system.stopping import Stopped, stopping, thread_pool
from .runner import Runner
from .search import Search

_MOST_OPEN_BATCHES = 1024
# Unless trials are counted, a search needs so much time left to win: of the whole, and of its own.
_NEGLIGIBLE_SHARE, _NEAR_LIMIT = 0.002, 0.05
# A stored result that rests on this many trials spares another model the search.
_TRUSTED_TRIALS = 24
# Finals compile nothing, so they take about this share of a batch's time.
_FINALS_COST = 0.5
# A disturbed timing is not stored, so its final is still due.
_FINAL_ATTEMPTS = 5


@dataclass(frozen=True)
class Allowance:
    """How much searching a job may do."""

    seconds_left: Callable[[], float]
    trials: int | None = None
    search_on: bool = False
    overrun_s: float = float("inf")
    """How long after the time is up finals may still start."""

    def wanted(self, search: Search) -> int:
        """Returns how many more trials a search may have."""
        own = [t for t in search.trials if t.job_id == search.context.job]
        if self.trials is not None:
            return self.trials - len(own if self.search_on else search.trials) - len(search.open)
        trusted = len(search.trials) >= _TRUSTED_TRIALS or search.dispatch.needs_stand_in
        decided = bool(search.trials) and search.pick is not None and trusted
        done = (decided or search.converged) and not self.search_on
        return 0 if done else search.batch_size


def tune(
    searches: Sequence[Search],
    runner: Runner,
    allowance: Allowance,
    report: Callable[[Progress], None],
) -> None:
    """Searches where the time goes, then times the finalists again and stores the winners."""
    with _Batches(runner, searches, report) as batches:
        batches.adopt_unfinished()
        while True:
            while batches.has_room() and allowance.seconds_left() > batches.seconds_to_finish():
                affordable = [
                    s for s in searches if batches.seconds_of(s) < allowance.seconds_left()
                ]
                if (search := _neediest(searches, affordable, allowance)) is None:
                    break
                count = min(allowance.wanted(search), search.batch_size)
                batches.start(search, search.ask(count))
            if not batches.wait("searching"):
                break
        undecided = [search for search in searches if _needs_finals(search)]
        undecided.sort(key=lambda search: -search.seconds)
        try:
            _run_finals(undecided, batches, allowance)
        finally:  # An interrupt keeps the verdicts of the finals that have ended.
            for search in undecided:
                if not search.finals():
                    search.settle()


def _run_finals(searches: Sequence[Search], batches: "_Batches", allowance: Allowance) -> None:
    for _ in range(_FINAL_ATTEMPTS):
        for search in searches:
            batches.wait_for_room("timing the finalists")
            if allowance.seconds_left() > -allowance.overrun_s and (finals := search.finals()):
                batches.start(search, finals)
        while batches.wait("timing the finalists"):
            pass


def _neediest(
    searches: Sequence[Search], affordable: Sequence[Search], allowance: Allowance
) -> Search | None:
    """Returns the search that gets the next batch: that with most time to win for its trials."""
    to_win = {search: search.seconds_to_win for search in searches}
    negligible = _NEGLIGIBLE_SHARE * sum(search.seconds for search in searches)

    def is_worth_it(search: Search) -> bool:
        least = max(negligible, _NEAR_LIMIT * search.seconds)
        stake = search.seconds if allowance.search_on else to_win[search]
        may_gain = allowance.trials is not None or stake >= least
        return may_gain and allowance.wanted(search) > 0 and not search.exhausted

    ranked = sorted(affordable, key=lambda s: -to_win[s] / (3 + len(s.trials) + len(s.open)) ** 1.5)
    return next(filter(is_worth_it, ranked), None)


def _needs_finals(search: Search) -> bool:
    searched = any(trial.job_id == search.context.job for trial in search.trials)
    upgradable = search.study.evidence == "stand-in" and not search.dispatch.needs_stand_in
    return searched or upgradable or (bool(search.trials) and search.pick is None)


class _Batches:
    """The batches that are out with the runner, each awaited by a thread."""

    def __init__(
        self, runner: Runner, searches: Sequence[Search], report: Callable[[Progress], None]
    ):
        self._runner, self._searches, self._report = runner, searches, report
        self._pool = thread_pool(_MOST_OPEN_BATCHES)
        self._open: dict[Future[float], tuple[Search, DispatchWork]] = {}
        self._durations: list[float] = []
        self._latest: dict[Search, float] = {}

    def __enter__(self) -> "_Batches":
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure:
            stopping.set()
        self._pool.shutdown()

    def adopt_unfinished(self) -> None:
        searches = {search.signature: search for search in self._searches}
        for work in self._runner.unfinished():
            if isinstance(work, DispatchWork) and work.signature in searches:
                search = searches[work.signature]
                search.open |= {c.trial: c for c in work.candidates if work.stage == "search"}
                self.start(search, work)

    def has_room(self) -> bool:
        return len(self._open) < self._runner.slots()

    def seconds_of(self, search: Search) -> float:
        """Returns how long the search's latest batch took, or 0 before its first."""
        return self._latest.get(search, 0)

    def seconds_to_finish(self) -> float:
        """Estimates the time of one more batch, and of the finals of all searches so far."""
        typical = sorted(self._durations)[len(self._durations) // 2] if self._durations else 0
        finals = sum(bool(s.leaders) and s.context.target.unit == "seconds" for s in self._searches)
        return typical * (1 + _FINALS_COST * finals / self._runner.slots())

    def start(self, search: Search, work: DispatchWork) -> None:
        self._open[self._pool.submit(self._measure, search, work)] = (search, work)

    def wait_for_room(self, phase: str) -> None:
        while not self.has_room():
            self.wait(phase)

    def wait(self, phase: str) -> bool:
        """Waits briefly, and closes the batches that have ended. False if none was open."""
        if stopping.is_set():
            raise Stopped
        before, after = (
            sum(s.baseline_seconds for s in self._searches),
            sum(s.seconds for s in self._searches),
        )
        gain = before / after if after and any(s.trials for s in self._searches) else None
        self._report(Progress(phase=phase, gain=gain, waiting_for=self._runner.waiting_for()))
        was_open = bool(self._open)
        for future in wait(self._open, 0.5, FIRST_COMPLETED).done:
            search, work = self._open.pop(future)
            self._latest[search] = future.result()
            self._durations.append(self._latest[search])
            search.close(work)
        return was_open

    def _measure(self, search: Search, work: DispatchWork) -> float:
        start = time.monotonic()
        for outcome in self._runner.run(work):
            search.record(work, outcome)
        return time.monotonic() - start
