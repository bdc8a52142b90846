"""What every cost model must do, on every target."""

import pytest

from tests.support.samples import MATMUL, SNITCH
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


def test_svrcyc_learns_from_measurements_and_auto_notices(case):
    space, signature, schemes = case
    analytic = Analytic(space)
    favourite = analytic.rank(signature, schemes)[0].main_tiles
    estimates = zip(schemes, analytic.cycles(signature, schemes), strict=True)
    times = [cycles * (3 if scheme.main_tiles == favourite else 1) for scheme, cycles in estimates]
    sweeps = [Sweep(space, signature, schemes, times)] * 6
    assert regret(cost_model(space, "svrcyc", sweeps), sweeps[0]) < regret(analytic, sweeps[0]) / 2
    assert regret(cost_model(space, "auto", sweeps), sweeps[0]) < regret(analytic, sweeps[0]) / 2
