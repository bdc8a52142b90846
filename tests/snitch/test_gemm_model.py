from dataclasses import replace
from itertools import product
from statistics import fmean

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from benchmarks import snitch_gemm as published
from tests.support.programs import snitch_data
from tiletune.models.cost import cost_model, regret
from tiletune.models.snitch_gemm import candidates
from tiletune.models.snitch_gemm.costs import fitted
from tiletune.models.snitch_gemm.cycles import cycles, lower_bound
from tiletune.models.snitch_gemm.schedule import schedule
from tiletune.models.snitch_gemm.simulation import simulated_cycles, timeline
from tiletune.models.snitch_gemm.tiling import GemmTiling
from tiletune.tuner.targets.snitch_gemm.replay import gives_product

L1 = 114_688


def estimated(tiling, costs=None):
    return sum(cycles(tiling, costs or fitted().costs).values())


@st.composite
def tilings(draw):
    m, groups, k = draw(st.tuples(st.integers(1, 90), st.integers(1, 14), st.integers(3, 120)))
    tile = [draw(st.integers(-(-size // 6), size)) for size in (m, groups, k)]
    tiling = GemmTiling((m, 8 * groups, k), (tile[0], 8 * tile[1], tile[2]))
    assume(not tiling.violation(L1))
    return tiling


@given(tilings(), st.booleans())
def test_the_schedule_computes_the_product_whenever_transfers_land(tiling, eager):
    assert gives_product(tiling, schedule(tiling), 0, eager)


def test_the_replay_notices_a_tile_that_does_not_accumulate():
    tiling = GemmTiling((10, 16, 9), (8, 8, 3))
    steps = list(schedule(tiling))
    steps[2] = replace(steps[2], product=replace(steps[2].product, accumulates=False))
    assert not gives_product(tiling, steps, 0)


@given(tilings())
def test_counting_alike_steps_once_gives_the_time_of_all_steps(tiling):
    end = max(span.start + span.cycles for span in timeline(schedule(tiling), fitted().costs))
    assert simulated_cycles(tiling, fitted().costs) == pytest.approx(end, abs=1)
    assert lower_bound(tiling, fitted().costs) <= estimated(tiling) == pytest.approx(end, rel=0.1)


@pytest.mark.parametrize(
    ("tile", "cause"),
    [
        ((64, 32, 53), None),
        ((32, 32, 96), None),
        ((32, 32, 97), "bytes of L1"),
        ((32, 36, 32), "multiple of 8"),
        ((32, 40, 2), "at least 3 deep"),
        ((32, 40, 64), "last tile is 2 deep"),
    ],
)
def test_which_tiles_are_legal(tile, cause):
    found = GemmTiling((100, 128, 130), tile).violation(L1)
    assert found is None if cause is None else cause in found


@given(st.integers(1, 600), st.integers(1, 80), st.integers(3, 2000))
def test_every_shape_has_legal_candidates(m, groups, k):
    found = candidates.fastest((m, 8 * groups, k), L1, fitted().costs, 2)
    assert found and not any(tiling.violation(L1) for tiling in found)


@pytest.mark.parametrize("shape", [(100, 72, 130), (20, 200, 97)])
def test_the_pick_is_as_fast_as_the_best_of_all_legal_tiles(shape):
    [pick] = candidates.fastest(shape, L1, fitted().costs, 1)
    sizes = product(range(1, shape[0] + 1), range(8, shape[1] + 1, 8), range(3, shape[2] + 1))
    legal = (t for tile in sizes if not (t := GemmTiling(shape, tile)).violation(L1))
    time = estimated(pick)
    rivals = [t for t in legal if lower_bound(t, fitted().costs) < time]
    assert time <= 1.005 * min(map(estimated, rivals))


def test_each_published_shape_is_predicted_from_the_others():
    shapes, regrets = published.read(snitch_data()), []
    for shape, tiles in shapes.items():
        fit = published.fit({other: shapes[other] for other in shapes if other != shape})
        assert max(abs(estimated(t, fit.costs) / count - 1) for t, count in tiles.items()) < 0.02
        with published.using(fit):
            model = cost_model(published.SPACE, "auto", [])
            regrets.append(regret(model, published.sweep_of(shape, tiles)))
    assert fmean(regrets) < 0.005 and max(regrets) < 0.01


def test_the_shipped_constants_explain_every_published_count():
    for tiles in published.read(snitch_data()).values():
        for tiling, count in tiles.items():
            assert tiling.violation(L1) is None
            assert estimated(tiling) == pytest.approx(count, rel=0.02)
