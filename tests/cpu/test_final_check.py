"""Decisions about whole models, on scripted outcomes: real timings cannot be made to lose."""

from dataclasses import dataclass, field

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.samples import SCHEME
from tiletune.models.dispatch import Dispatch
from tiletune.models.named import matmul_signature
from tiletune.models.runtime_options import RuntimeOptions
from tiletune.models.tiles import Pick
from tiletune.models.work import Build, ModelWork, Outcome, Timing
from tiletune.tuner.api import Tuner
from tiletune.tuner.tuning.final_check import check
from tiletune.tuner.tuning.recipe_race import race
from tiletune.tuner.tuning.runtime_choice import ModuleTraits, choose_runtime
from tiletune.tuner.tuning.size_check import why_slower
from tiletune.tuner.tuning.whole_model import ModelTimer

DISPATCHES = [
    Dispatch(name=f"d{k}", signature=matmul_signature([64, 96, k], "f32", "f32", False))
    for k in (16, 32, 48, 64)
]
KEYS = [dispatch.signature.key for dispatch in DISPATCHES]
UNTUNED = Build(trial="0" * 32)


class Scripted:
    """A runner under which a build takes `seconds(build)`, or with None is wrong."""

    def __init__(self, seconds, profile=lambda build: {}):
        self.seconds, self.profile, self.works = seconds, profile, []

    def run(self, work):
        self.works.append(work)
        before = self.seconds(work.baseline or UNTUNED)
        for build in work.candidates:
            if (after := self.seconds(build)) is None:
                yield Outcome(trial=build.trial, status="wrong-output")
                continue
            gain = before / after
            interval = {"low": gain - 0.03, "high": gain + 0.03}
            timing = Timing(seconds=after, baseline_seconds=before, speedup=gain, **interval)
            yield Outcome(
                trial=build.trial,
                status="ok",
                timing=timing if work.rounds else None,
                profile=self.profile(build) if work.profile else {},
            )


def timer_of(runner):
    platform = Tuner(threads=1).platform
    return ModelTimer(runner, ModelWork(platform=platform, module="0" * 32, candidates=()))


def checked(true, profiled=None, exact=(), seconds_left=999):
    """Each dispatch takes a second by default, and with its scheme the time that is given."""

    def times(build, tiled):
        return [time if key in build.schemes else 1 for key, time in zip(KEYS, tiled, strict=True)]

    def profile(build):
        return dict(zip([d.name for d in DISPATCHES], times(build, profiled or true), strict=True))

    runner = Scripted(lambda b: None if None in times(b, true) else sum(times(b, true)), profile)
    picks = dict.fromkeys(KEYS, Pick(scheme=SCHEME, source="measured"))
    result = check(timer_of(runner), (), DISPATCHES, picks, exact, lambda: seconds_left)
    return [KEYS.index(key) for key in KEYS if key in result.kept and result.pays], runner.works


def test_what_pays_is_kept_and_the_untuned_build_is_timed_once():
    for times in ((0.5, 0.7, 0.9, 0.6), (0.5, 0.5, 1.4, 1.3)):
        kept, works = checked(times)
        assert kept == [i for i, time in enumerate(times) if time < 1]
        assert sum(work.rounds > 0 and work.baseline is None for work in works) == 1


def test_a_noisy_profile_alone_takes_nothing_back():
    assert checked((0.5, 0.7, 0.9, 0.6), profiled=(0.5, 0.7, 1.3, 0.6))[0] == [0, 1, 2, 3]


@given(st.integers(0, 3))
def test_bisection_finds_the_loser_among_the_suspects(loser):
    true = [1.9 if i == loser else 0.8 for i in range(4)]
    assert checked(true, profiled=[1.1] * 4)[0] == [i for i in range(4) if i != loser]


def test_a_gain_within_the_noise_is_no_gain():
    assert checked([0.99] * 4)[0] == []


def test_a_wrong_output_costs_only_the_scheme_that_causes_it():
    assert checked((0.5, 0.5, None, 0.5))[0] == [0, 1, 3]
    assert checked((0.5, 0.5, None, 0.5), exact=KEYS)[0] == [0, 1, 3]


def test_with_no_time_to_bisect_a_wrong_output_only_exact_schemes_stay():
    assert checked((0.5, 0.5, None, 0.5), exact=KEYS[:1], seconds_left=0)[0] == [0]


@dataclass
class Job:
    budget_s: float = 300
    spent_s: float = 0
    warnings: list = field(default_factory=list)

    def seconds_left(self):
        return self.budget_s - self.spent_s

    def report(self, progress):
        pass


class Proposing:
    """Stands for the builds and the advisor: one dispatch, a scheme, and no predicted gain."""

    def dispatches(self, recipe):
        return DISPATCHES[:1]

    def pick(self, dispatch):
        return Pick(scheme=SCHEME)

    def seconds(self, dispatch, pick):
        return 1


def raced(speedups, spent_s=0):
    runner = Scripted(lambda b: 1 / speedups["".join(b.recipe)] if b.schemes else 1)
    recipes = [tuple(name) for name in speedups]
    ranking = race(recipes, Proposing(), Proposing(), timer_of(runner), Job(spent_s=spent_s))
    return ["".join(plan.recipe) for plan in ranking.plans], runner.works


@pytest.mark.parametrize(
    ("speedups", "plans"),
    [
        ({"a": 0.97, "": 1.0}, [""]),
        ({"a": 0.97, "": 0.9}, [""]),
        ({"a": 2, "b": 3, "": 1.5}, ["b", "a", ""]),
        ({"a": 2, "b": 2.02, "": 1.5}, ["a", "b", ""]),
        ({"a": 1.1, "b": 1.2, "c": 1.3, "d": 9, "": 1.6}, [""]),
    ],
)
def test_recipes_are_ranked_and_must_beat_the_default(speedups, plans):
    assert raced(speedups)[0] == plans


def test_a_late_race_still_includes_the_default_unless_the_lead_is_clear():
    assert raced({"a": 1.1, "b": 9, "": 1.6}, spent_s=100)[0] == [""]
    assert len(raced({"a": 20, "": 1.6}, spent_s=100)[1]) == 1


def test_only_the_first_recipe_is_timed_against_the_untuned_build():
    works = raced({"a": 20, "b": 22, "": 2})[1]
    assert [work.baseline and work.baseline.recipe for work in works] == [None, ("a",), ("b",)]


@pytest.mark.parametrize(
    ("change", "seconds", "seconds_left", "wins"),
    [
        ({"threads": 1}, 0.5, 999, True),
        ({"threads": 1}, 0.995, 0, True),
        ({"threads": 1}, 1.00002, 0, True),
        ({"threads": 1}, 1.01, 0, False),
        ({"threads": 4}, 0.8, 999, True),
        ({"worker_spin_us": 100}, 0.8, 999, True),
        ({"caller_yields": False}, 0.8, 999, True),
        ({"allocator": "heap"}, 0.8, 999, True),
        ({"allocator": "heap"}, 0.99, 999, False),
        ({"allocator": "heap"}, 0.8, 0, False),
    ],
)
def test_the_fastest_runtime_options_win(change, seconds, seconds_left, wins):
    default = RuntimeOptions(threads=8)
    other = default.model_copy(update=change)
    runner = Scripted(lambda build: {None: 1, other: seconds}.get(build.runtime, 1.2))
    chosen = choose_runtime(timer_of(runner), (), {}, default, seconds_left, ModuleTraits())
    assert chosen == (other if wins else default)


def test_one_thread_wins_over_threads_that_save_less_than_they_may_come_to_cost():
    default = RuntimeOptions(threads=2)
    alone, spinning = default.on_at_most(1), RuntimeOptions(threads=2, worker_spin_us=100)
    runner = Scripted(lambda build: {alone: 110e-6, spinning: 80e-6}.get(build.runtime, 100e-6))
    assert choose_runtime(timer_of(runner), (), {}, default, 999, ModuleTraits()) == alone


@pytest.mark.parametrize(
    ("speedups", "is_slower"),
    [((1.05, 1.0, 0.99), False), ((1.3, 1.2, 0.95), True), ((0.99, 1.0), True), ((), False)],
)
def test_a_build_gives_way_to_its_proposal_if_it_loses_overall_or_at_one_size(speedups, is_slower):
    timings = [Timing(seconds=1, baseline_seconds=x, speedup=x) for x in speedups]
    assert bool(why_slower([*timings, None])) == is_slower
