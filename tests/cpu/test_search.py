import random
from itertools import islice
from statistics import median

import pytest

from benchmarks import recordings, search_curves
from tests.kernels.cases import epilogue
from tests.support.samples import MATMUL, SCHEME, TIMING, plant_winner
from tiletune.models.dispatch import Dispatch
from tiletune.models.kernels.matmul import Matmul
from tiletune.models.named import matmul_signature
from tiletune.models.roofline import Rates
from tiletune.models.signature import kernel_signature
from tiletune.models.work import Outcome
from tiletune.tuner.advice.advisor import Advisor
from tiletune.tuner.api import Tuner
from tiletune.tuner.search.loop import Allowance, tune
from tiletune.tuner.search.search import Search, SearchContext


class Instant:
    """A runner for which nothing beats the default. Its first outcomes may be disturbed."""

    source = "measured"

    def __init__(self, speedup=1.0, disturbed=()):
        self.speedup, self.disturbed, self.batches = speedup, list(disturbed), 0

    def slots(self):
        return 1

    def waiting_for(self):
        return None

    def unfinished(self):
        return []

    def run(self, work):
        self.batches += 1
        if work.stage in self.disturbed:
            self.disturbed.remove(work.stage)
            return [Outcome(trial=c.trial, status="disturbed") for c in work.candidates]
        seconds, gain = work.signature.iterations * 1e-10, self.speedup
        timing = TIMING.model_copy(
            update={"baseline_seconds": seconds, "speedup": gain, "low": gain * 0.9}
        )
        return [Outcome(trial=c.trial, status="ok", timing=timing) for c in work.candidates]


def search_for(tuner, sizes):
    signature = matmul_signature(sizes, "f32", "f32", transposed=False)
    context = SearchContext(
        tuner.store, tuner.target, Advisor(tuner.target, None), None, "measured"
    )
    return Search(context, signature, [Dispatch(signature=signature)])


def test_the_budget_goes_where_the_time_goes(tuner):
    heavy, light, trivial = searches = [search_for(tuner, [n, n, n]) for n in (512, 256, 16)]
    runner = Instant()
    tune(searches, runner, Allowance(lambda: 1e9 * (runner.batches < 8)), lambda _: None)
    assert len(heavy.trials) > len(light.trials) > len(trivial.trials) == 0
    assert heavy.pick.scheme is None and heavy.pick.evidence == "stand-in"


@pytest.mark.parametrize(("share_of_limit", "batches"), [(0.99, 1), (0.5, 3)])
def test_a_kernel_at_its_limit_gets_one_batch_and_one_that_gains_nothing_a_few(
    tuner, share_of_limit, batches
):
    program = epilogue([512, 512], "f32")
    kernel = Matmul(rows=512, columns=512, depth=512, constant_weights=False, epilogue=program)
    rates = Rates(multiply_adds=1e10 / share_of_limit, cache_bytes=1e15, weight_bytes=1e15)
    advisor, signature = Advisor(tuner.target, None), kernel_signature(kernel)
    context = SearchContext(tuner.store, tuner.target, advisor, None, "measured", rates=rates)
    search = Search(context, signature, [Dispatch(signature=signature)])
    tune([search], Instant(), Allowance(lambda: 1e9), lambda _: None)
    assert len(search.trials) == batches * search.batch_size


def test_disturbed_timings_are_taken_again_and_never_stored(tuner, store):
    search = search_for(tuner, [64, 96, 48])
    tune(
        [search], Instant(2, ["search", "final"]), Allowance(lambda: 1e9, trials=4), lambda _: None
    )
    assert [t.status for t in store.studies.trials(search.study.id)] == ["ok"] * 6
    assert search.pick.speedup == 2


class Lucky(Instant):
    """The first scheme is the best, but noise flatters all others until the finals."""

    first = None

    def run(self, work):
        outcomes = []
        for candidate in work.candidates:
            self.first = self.first or candidate.scheme
            others = 4 if work.stage == "search" else 2
            self.speedup = 3 if candidate.scheme == self.first else others
            outcomes += super().run(work.model_copy(update={"candidates": [candidate]}))
        return outcomes


def test_lucky_leaders_of_a_long_search_must_beat_the_first_proposal(tuner):
    search, runner = search_for(tuner, [256, 256, 256]), Lucky()
    tune([search], runner, Allowance(lambda: 1e9, trials=32), lambda _: None)
    assert search.pick.scheme == runner.first and search.pick.speedup == 3


def test_a_similar_winner_seeds_the_search(tuner, store):
    plant_winner(store, tuner.platform, matmul_signature([64, 96, 48], "f32", "f32", False))
    schemes = [candidate.scheme for candidate in search_for(tuner, [64, 128, 56]).ask(3).candidates]
    assert schemes[:2] == [None, SCHEME]


def test_a_winner_from_another_platform_is_only_a_hint(tuner, store):
    [dispatch] = tuner.inspect([MATMUL])
    favourite = (
        Advisor(tuner.target, None)
        .model_for(dispatch.signature)
        .rank(dispatch.signature, tuner.target.space.shortlist(dispatch.signature))[1]
    )
    plant_winner(store, Tuner(threads=3).platform, dispatch.signature, favourite.to_json())
    pick = Advisor(tuner.target, store).pick(dispatch)
    assert (pick.scheme, pick.source, pick.evidence) == (favourite.to_json(), "predicted", "none")
    assert "3 threads" in pick.reason


@pytest.fixture
def records():
    return random.Random(0).sample(recordings.load(recordings.CURVES), 4)


def test_no_scheme_is_asked_for_twice(records):
    asked = list(islice(search_curves.ours(records[0], 0), 60))
    assert len(set(asked)) == len(asked) > 20


def test_replayed_searches_beat_random_ones(records):
    def regret(search):
        return median(search_curves.regrets(search, record, 0)[2] for record in records)

    assert regret(search_curves.ours) < regret(search_curves.at_random)
