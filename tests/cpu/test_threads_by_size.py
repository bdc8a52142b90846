"""Which calls of a dynamic model get threads, on scripted timings."""

from functools import partial

from hypothesis import given
from hypothesis import strategies as st

from tiletune.compiler.typical_sizes import dynamic_sizes
from tiletune.models.runtime_options import RuntimeOptions
from tiletune.models.thread_gain import ThreadGain, cost_of_threads, one_thread_elements
from tiletune.models.work import ModelWork, Outcome, Timing
from tiletune.runtime import Options, TensorSpec
from tiletune.tuner.api import Tuner
from tiletune.tuner.tuning.runtime_choice import ModuleTraits, choose_threads_by_size
from tiletune.tuner.tuning.whole_model import ModelTimer, build_of

COST_S = cost_of_threads(1, has_team=False)
THREADED = RuntimeOptions(threads=2, worker_spin_us=100)
ROWS = [TensorSpec("x", "f32", ("rows", 10)), TensorSpec("table", "f32", (7,))]
DECODER = [TensorSpec("ids", "i64", (1, "new")), TensorSpec("cache", "f32", ("past", 50))]


class BySize:
    """A runner under which one thread takes `alone_s(**sizes)`, or with None the model fails."""

    def __init__(self, alone_s):
        self.alone_s, self.timed = alone_s, []

    def run(self, work):
        [build] = work.candidates
        assert (build.runtime.threads, work.baseline.runtime.threads) == (2, 1)
        self.timed.append(tuple(work.sizes.by_name.values()))
        if (alone := self.alone_s(**work.sizes.by_name)) is None:
            return [Outcome(trial=build.trial, status="crash")]
        threaded = alone / 2 + COST_S
        timing = Timing(seconds=threaded, baseline_seconds=alone, speedup=alone / threaded)
        return [Outcome(trial=build.trial, status="ok", timing=timing)]


def chosen(inputs, typical, alone_s, seconds_left=99, proposed=None):
    runner, platform = BySize(alone_s), Tuner(threads=2).platform
    timer = ModelTimer(runner, ModelWork(platform=platform, module="0" * 32, candidates=()))
    sizes = dynamic_sizes(inputs, typical)
    build, cases = partial(build_of, (), {}), sizes.from_smallest(sizes.tuned)
    margin_s = ModuleTraits(proposed=proposed).margin_s
    options = choose_threads_by_size(
        timer, build, THREADED, cases, sizes.tuned, margin_s, lambda: seconds_left
    )
    return options, runner.timed


def test_the_limit_lies_where_threads_would_pay_at_twice_their_cost():
    a_row = 4 * COST_S / 100.05
    options, timed = chosen(ROWS, {"rows": (900, 8, 300)}, lambda rows: rows * a_row)
    assert options == THREADED.model_copy(update={"one_thread_elements": (1000, 7)})
    assert timed == [(1,), (8,), (300,)]
    hurried = chosen(ROWS, {"rows": (900, 8, 300)}, lambda rows: rows * a_row, seconds_left=-1)
    assert hurried == (options, [(1,), (900,)])


def test_a_call_that_the_proposal_gives_threads_keeps_them_if_they_gain_at_all():
    slight = ROWS, {"rows": (8, 300)}, lambda rows: (2 + rows) * COST_S
    assert chosen(*slight)[0].one_thread_elements
    assert chosen(*slight, proposed=RuntimeOptions(threads=2))[0] == THREADED


def test_a_model_that_gains_at_its_smallest_is_timed_once():
    assert chosen(ROWS, {"rows": (8, 300)}, lambda rows: rows * 0.01) == (THREADED, [(1,)])


def test_a_model_that_gains_at_no_typical_size_gets_one_thread():
    options, _ = chosen(ROWS, {"rows": (8, 300)}, lambda rows: rows * 1e-8)
    assert (options.threads, options.one_thread_elements) == (1, ())


def test_a_size_at_which_the_model_fails_proves_nothing():
    assert chosen(ROWS, {"rows": (8,)}, lambda rows: 0.01 if rows > 1 else None)[0] == THREADED
    assert chosen(ROWS, {"rows": (8,)}, lambda rows: None)[0] is None


def test_a_small_decoders_prompt_gets_threads_though_a_next_token_has_more_elements():
    typical = {"new": (64, 1), "past": (0, 200)}
    options, _ = chosen(DECODER, typical, lambda new, past: new * 5e-5 + past * 1e-7)
    running = Options(**options.model_dump())
    assert (running.threads_for((64, 0)), running.threads_for((1, 200 * 50))) == (2, 1)


GAINS = st.builds(
    ThreadGain, st.tuples(st.integers(0, 10**9), st.integers(0, 10**9)), st.floats(-1, 1)
)


@given(st.lists(GAINS, max_size=8))
def test_no_call_that_was_seen_to_lose_gets_threads(gains):
    limit = one_thread_elements([*gains, ThreadGain((10**9, 10**9), 0.5)])
    running = Options(2, one_thread_elements=limit)
    assert all(running.threads_for(x.elements) == 1 for x in gains if x.seconds <= 0)
    assert running.threads_for((10**9 + 1, 0)) == 2
