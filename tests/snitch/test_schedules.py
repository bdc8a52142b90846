import csv
from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import snitch as published
from tests.support.programs import snitch_data
from tiletune.models.named import matmul_signature
from tiletune.models.snitch.costs import Kernel
from tiletune.models.snitch.schedule import Wait, schedule
from tiletune.models.snitch.scheme import SnitchScheme
from tiletune.models.snitch.tiling import Tiling
from tiletune.models.snitch.transfers import TransferAxis, block
from tiletune.tuner.targets.snitch.assembly import trace
from tiletune.tuner.targets.snitch.microkernel import lower
from tiletune.tuner.targets.snitch.replay import gives_product

SPACE = published.SPACE
ORDERS = st.sampled_from(list(permutations(range(3))))


def triples(most):
    return st.tuples(*[st.integers(1, most)] * 3)


def violation(tiling):
    signature = matmul_signature(list(tiling.shape), "f64", "f64", transposed=True)
    return SPACE.violation(signature, SnitchScheme.of_tiling(tiling))


@given(triples(24), triples(16), ORDERS, st.booleans(), st.booleans())
def test_every_schedule_gives_the_product(shape, tile, order, dual_buffer, eager):
    tiling = Tiling(shape, tile, order, dual_buffer)
    assert gives_product(tiling, schedule(tiling), seed=0, eager=eager)


def test_a_schedule_that_does_not_wait_is_caught():
    tiling = Tiling((4, 16, 12), (2, 8, 4))
    assert not gives_product(tiling, [x for x in schedule(tiling) if x != Wait(pending=1)], seed=0)


def test_transfers_are_canonical():
    def shape(size, pitches):
        transfer = block(("a", 0), ("b", 0), size, pitches)
        return transfer.length, transfer.rows

    assert shape((4, 10), (10, 10)) == (40, None)
    assert shape((1, 10), (99, 10)) == (10, None)
    assert shape((4, 10), (99, 10)) == (10, TransferAxis(4, 99, 10))


@pytest.mark.parametrize("share", [(1, 5, 20), (3, 14, 8), (2, 1, 6)])
def test_the_emitted_kernel_is_right_and_is_the_one_estimated(share):
    kernel = lower(*share)
    assert kernel.correct and "frep.o" in kernel.assembly
    assert trace(kernel.assembly, share[0]) == Kernel.expected(*share)


@given(triples(300))
def test_every_shape_gets_fitting_tiles_or_a_reason(shape):
    signature = matmul_signature(list(shape), "f64", "f64", transposed=True)
    if reason := SPACE.refusal(signature):
        assert "no tile fits" in reason and 16 * shape[0] * shape[1] > 60_000
    else:
        assert {SPACE.violation(signature, s) for s in SPACE.shortlist(signature)} == {None}


def test_only_a_measuring_worker_searches_other_loop_orders():
    signature = matmul_signature([40, 120, 20], "f64", "f64", transposed=True)
    assert {s.order for s in SPACE.schemes(signature, simulated=True)} == {(2, 0, 1)}
    assert len({s.order for s in SPACE.schemes(signature)}) > 1


def test_published_overflows_are_refused_and_published_runs_accepted():
    with (snitch_data() / "l1_overflows.csv").open() as file:
        numbers = [
            [int(row[x]) for x in ("M", "N", "K", "tile_m", "tile_n", "tile_k")]
            for row in csv.DictReader(file)
        ]
    assert all(violation(Tiling(tuple(x[:3]), tuple(x[3:]))) for x in numbers)
    ran = [tiling for tiles in published.read(snitch_data()).values() for tiling in tiles]
    assert len(ran) > 1000 and not any(map(violation, ran))
