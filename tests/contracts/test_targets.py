"""What every target must do. A new one adds a line to SIGNATURES."""

import random

import pytest

from tests.support.programs import require_emulator
from tests.support.samples import MATMUL, SNITCH, work_for
from tiletune.models.errors import BadInput
from tiletune.models.platform import PartialPlatform
from tiletune.models.tiles import Entry, Tiles
from tiletune.system import host
from tiletune.system.module_cache import ModuleCache
from tiletune.tuner.targets.registry import TARGETS, resolve, target_for
from tiletune.tuner.targets.target import LocalOptions

SIGNATURES = {
    "cpu": MATMUL,
    "apple-m1": MATMUL,
    "apple-m1-gpu": MATMUL,
    "snitch": SNITCH,
    "snitch-gemm": "matmul_100x128x130_f64",
}


@pytest.fixture(params=TARGETS)
def name(request):
    return request.param


@pytest.fixture
def target(name):
    return target_for(resolve(PartialPlatform(target=name, threads=1)), LocalOptions(emulate=True))


@pytest.fixture
def signature(name, target):
    return target.signature_of(SIGNATURES[name])


def test_a_platform_is_complete_and_stable(target):
    assert resolve(target.platform.partial) == target.platform


def test_schemes_are_legal_distinct_and_survive_json(target, signature):
    space = target.space
    schemes = space.schemes(signature)
    assert space.refusal(signature) is None and len(set(schemes)) == len(schemes) > 10
    for scheme in [*schemes[::7], *space.shortlist(signature)]:
        assert space.violation(signature, scheme) is None
        assert space.parse(scheme.to_json()) == scheme


def test_no_estimate_beats_the_hardwares_limit(target, signature):
    space = target.space
    best = min(sum(space.cycles(signature, s).values()) for s in space.shortlist(signature))
    assert 0 < space.least_cycles(signature)["arithmetic"] < 1.5 * best


def test_main_tiles_name_a_scheme(target, signature):
    tiles = target.space.shortlist(signature)[0].main_tiles
    assert target.space.parse(target.scheme_for(signature, tiles, {})).main_tiles == tiles


def test_its_tiles_file_reads_back_and_refuses_nonsense(name, target, signature):
    scheme = target.space.shortlist(signature)[0].to_json()
    tiles = Tiles(dispatches={SIGNATURES[name]: Entry(scheme=scheme)})
    assert target.load_tiles(target.dump_tiles(tiles)).dispatches == tiles.dispatches
    with pytest.raises(BadInput, match="culprit"):
        target.load_tiles(
            target.dump_tiles(Tiles(dispatches={"culprit": Entry(scheme={"tile-sizes": 3})}))
        )


def test_every_candidate_gets_one_outcome(name, target, signature, tmp_path):
    emulated = name.startswith("apple") and not host.apple_chip()
    if emulated:
        require_emulator(name)
    legal = random.Random(0).sample(target.space.shortlist(signature), 2)
    illegal = {"tile-sizes": {"distribution": [1]}}
    if target.space.needs_scheme:
        illegal = target.scheme_for(signature, (1, 9000, 9000), {})
    work = work_for(target, signature, [*(scheme.to_json() for scheme in legal), illegal], rounds=1)
    outcomes = {outcome.trial: outcome for outcome in target.measure(work, ModuleCache(tmp_path))}
    first, second, refused = (outcomes[candidate.trial] for candidate in work.candidates)
    assert (first.status, refused.status) == ("ok", "illegal") and second.status in (
        "ok",
        "duplicate",
    )
    assert first.source == target.source
    assert bool(first.timing or first.cycles) != emulated
