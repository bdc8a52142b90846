"""The whole-model verdict, on scripted outcomes: real timings could not be made to lose."""

from tests.support.samples import SCHEME, plant_winner
from tiletune.models.dispatch import Dispatch
from tiletune.models.named import matmul_signature
from tiletune.models.tiles import Pick
from tiletune.models.work import ModelWork, Outcome, Timing
from tiletune.tuner.advice.advisor import Advisor
from tiletune.tuner.tuning.final_check import check
from tiletune.tuner.tuning.whole_model import ModelJudge

FIRST, SECOND = DISPATCHES = [
    Dispatch(name=f"d{k}", signature=matmul_signature([64, 96, k], "f32", "f32", False))
    for k in (48, 64)
]
KEYS = [dispatch.signature.key for dispatch in DISPATCHES]


class Scripted:
    """Each dispatch takes a second by default, and its given time with its scheme."""

    def __init__(self, seconds):
        self.seconds = dict(zip(KEYS, seconds, strict=True))

    def run(self, work):
        for build in work.candidates:
            times = [self.seconds[key] if key in build.schemes else 1 for key in KEYS]
            if None in times:
                yield Outcome(trial=build.trial, status="wrong-output")
                continue
            gain = 2 / sum(times)
            timing = Timing(
                seconds=sum(times),
                baseline_seconds=2,
                speedup=gain,
                low=gain - 0.03,
                high=gain + 0.03,
            )
            yield Outcome(
                trial=build.trial,
                status="ok",
                timing=timing,
                profile={"d48": times[0], "d64": times[1]},
            )


def kept(tuner, seconds, exact=()):
    work = ModelWork(platform=tuner.platform, module="0" * 32, candidates=())
    picks = dict.fromkeys(KEYS, Pick(scheme=SCHEME, source="measured"))
    return list(
        check(ModelJudge(Scripted(seconds), work), (), DISPATCHES, picks, exact, lambda: 99).kept
    )


def test_what_pays_is_kept(tuner):
    assert kept(tuner, (0.5, 0.7)) == KEYS


def test_what_loses_in_the_model_is_taken_back(tuner):
    assert kept(tuner, (0.5, 1.2)) == KEYS[:1]


def test_a_gain_within_the_noise_is_no_gain(tuner):
    assert kept(tuner, (0.99, 0.99)) == []


def test_after_a_wrong_output_only_exact_schemes_stay(tuner):
    assert kept(tuner, (0.5, None), exact=KEYS[:1]) == KEYS[:1]
    assert kept(tuner, (0.5, None), exact=KEYS) == []


def test_what_was_taken_back_is_not_proposed_again(tuner, store):
    plant_winner(store, tuner.platform, FIRST.signature)
    assert Advisor(tuner.target, store).pick(FIRST).scheme == SCHEME
    store.studies.judge(tuner.platform, KEYS, "taken-back")
    pick = Advisor(tuner.target, store).pick(FIRST)
    assert (pick.scheme, pick.source, pick.evidence) == (None, "default", "taken-back")
