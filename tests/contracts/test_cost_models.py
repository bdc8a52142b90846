"""What every cost model must do, on every target."""

import numpy as np
import pytest

from benchmarks import corpus, cost_models, recordings
from tests.support.samples import MATMUL, SNITCH, signature_of
from tiletune.models.cost import Analytic, Sweep, cost_model, regret
from tiletune.tuner.api import Tuner
from tiletune.tuner.targets.registry import TARGETS


@pytest.fixture(params=TARGETS)
def case(request):
    target = Tuner(request.param, threads=1).target
    signature = target.signature_of(SNITCH if target.space.needs_scheme else MATMUL)
    return target.space, signature, list(target.space.shortlist(signature))[:24]


@pytest.mark.parametrize("mode", ["auto", "sflt", "scyc", "svrcyc"])
def test_a_ranking_is_a_repeatable_order_of_the_same_schemes(case, mode):
    space, signature, schemes = case
    model = cost_model(space, mode, [])
    ranked = model.rank(signature, schemes)
    assert sorted(ranked, key=schemes.index) == schemes
    assert ranked == cost_model(space, mode, []).rank(signature, schemes)
    assert min(model.cycles(signature, schemes)) > 0
    assert model.rank(signature, []) == []


def test_svrcyc_learns_from_other_schemes_and_auto_notices(case):
    """The truth is the estimate, slowed by the feature that marks the estimate's favourites."""
    space, signature, _ = case
    analytic = Analytic(space)
    schemes = analytic.rank(signature, space.schemes(signature))[:96]
    features = np.array([space.features(signature, scheme) for scheme in schemes])
    spreads = (features - features.mean(axis=0)) / np.maximum(features.std(axis=0), 0.1)
    slowed = np.clip(spreads[:, np.abs(spreads[:8].mean(axis=0)).argmax()], -1.5, 1.5)
    times = np.array(analytic.cycles(signature, schemes)) * np.exp(
        slowed * np.sign(slowed[:8].mean())
    )
    held_out = Sweep(space, signature, schemes[::3], times[::3].tolist())
    others = [i for i in range(len(schemes)) if i % 3]
    parts = [[i for i in others if i not in others[k::6]] for k in range(6)]
    sweeps = [Sweep(space, signature, [schemes[i] for i in p], times[p].tolist()) for p in parts]
    for mode in ("svrcyc", "auto"):
        assert regret(cost_model(space, mode, sweeps), held_out) < regret(analytic, held_out) / 2


def test_the_shipped_samples_are_those_of_the_corpus_and_no_others():
    recorded = {record.signature for record in recordings.load(recordings.SAMPLES)}
    assert recorded == set(map(signature_of, corpus.FITTED))
    assert not set(corpus.FITTED) & set(corpus.SEARCHED)


def test_no_fold_tests_a_shape_that_it_was_fitted_on():
    for train, test in cost_models.folds(recordings.load(recordings.SAMPLES), [64], [32]):
        assert test and not {r.signature.sizes for r in train} & {r.signature.sizes for r in test}
