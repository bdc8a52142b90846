import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.stats import spearmanr

from benchmarks import snitch as published
from tests.support.programs import snitch_data
from tiletune.models.snitch.costs import fitted
from tiletune.models.snitch.cycles import cycles
from tiletune.models.snitch.tiling import Tiling


def estimated(tiling):
    return sum(cycles(tiling, fitted().costs).values())


@st.composite
def tilings(draw):
    shape = draw(st.tuples(st.integers(1, 56), st.integers(8, 120), st.integers(8, 300)))
    tile = tuple(draw(st.integers(-(-size // 6), size)) for size in shape)
    return Tiling(shape, tile, tuple(draw(st.permutations(range(3)))), draw(st.booleans()))


@given(tilings())
# Seven cores get 14 columns. The last gets 13, which do not interleave.
@example(Tiling((12, 111, 200), (12, 111, 100)))
def test_the_estimate_follows_the_simulation(tiling):
    assert estimated(tiling) == pytest.approx(published.simulated(tiling, fitted().costs), rel=0.25)


@pytest.mark.parametrize(
    ("shape", "most_error"),
    [((1, 1200, 400), 0.08), ((1, 600, 600), 0.08), ((1, 400, 161), 0.15), ((120, 40, 20), 0.15)],
)
def test_the_shipped_constants_explain_the_published_sweeps(shape, most_error):
    tiles = published.read(snitch_data())[shape]
    ours, theirs = np.array(list(map(estimated, tiles))), np.array(list(tiles.values()))
    assert np.abs(ours / theirs - 1).mean() <= most_error
    assert spearmanr(ours, theirs).statistic >= 0.95
    assert theirs[ours.argmin()] <= 1.02 * theirs.min()
