"""Kernels' trials teach later proposals, and share their compiles."""

import json
import random
from itertools import islice
from typing import get_args

import pytest

from tests.kernels.cases import Slide, Sliding, epilogue
from tiletune.compiler.kernels.ranking import ranked
from tiletune.models.cost import Filter, Sweep, cost_model
from tiletune.models.dispatch import Dispatch
from tiletune.models.kernels.matmul import Matmul
from tiletune.models.kernels.program import FusedProgram, FusedStep, RunTimeSize
from tiletune.models.kernels.scheme import Variant
from tiletune.models.signature import kernel_signature
from tiletune.models.values import digest
from tiletune.models.work import Candidate, DispatchWork, Outcome, Timing
from tiletune.system.module_cache import temporary_cache
from tiletune.tuner.advice.advisor import Advisor
from tiletune.tuner.analysis.calibration import seeded_kernels
from tiletune.tuner.api import Tuner
from tiletune.tuner.measuring import dispatches
from tiletune.tuner.search.trials import SearchContext, Trials

KINDS = 9


def signatures(count):
    return [kernel_signature(x) for x in islice(seeded_kernels(random.Random(1)), count)]


def true_time(space, signature, scheme, slowdown=1.4):
    """On this made-up machine, the estimate is right but for tiles of the default's height."""
    slowed = scheme.tile_rows == 6
    return sum(space.cycles(signature, scheme).values()) * (slowdown if slowed else 1)


def test_one_layers_trials_improve_the_proposal_for_another_on_that_platform_alone(store):
    target = Tuner(device="znver3", threads=1).target
    space = target.space
    layers = [x for x in signatures(12 * KINDS) if x.kernel.family == "matmul"]
    *known, unseen = [x for x in layers if space.baseline(x).tile_rows == 6][:13]
    for signature in known:
        study, usual = store.studies.open(target.platform, signature), space.baseline(signature)
        for scheme in space.shortlist(signature)[::2]:
            before, after = (true_time(space, signature, x) for x in (usual, scheme))
            timing = Timing(seconds=after, baseline_seconds=before, speedup=before / after)
            outcome = Outcome(trial=digest(study.id, scheme.to_json()), status="ok", timing=timing)
            store.studies.record(study.id, scheme.to_json(), outcome)

    def proposed(target, mode):
        pick = Advisor(target, store, mode).pick(Dispatch(signature=unseen))
        assert pick.source == "predicted"
        return space.parse(pick.scheme)

    assert proposed(target, "scyc") == space.baseline(unseen)
    for mode in ("auto", "svrcyc"):
        times = (true_time(space, unseen, proposed(target, x)) for x in (mode, "scyc"))
        assert next(times) < 0.85 * next(times)
    other = Tuner(device="znver3", threads=2).target
    assert proposed(other, "auto") == other.space.baseline(unseen)
    assert space.violation(unseen, proposed(target, "sflt")) is None


@pytest.mark.parametrize(("slowdown", "mode"), [(1.015, "scyc"), (1.4, "svrcyc")])
def test_a_fit_takes_over_only_where_the_estimate_is_clearly_wrong(slowdown, mode):
    space, sweeps = Tuner(device="znver3", threads=1).target.space, []
    for signature in signatures(4 * KINDS):
        if space.baseline(signature).tile_rows == 6:
            schemes = space.shortlist(signature)
            times = [true_time(space, signature, x, slowdown) for x in schemes]
            sweeps.append(Sweep(space, signature, schemes, times))
    assert len(sweeps) >= 6 and cost_model(space, "auto", sweeps, of_kernels=True).mode == mode


@pytest.mark.parametrize(
    ("variant", "speedup", "exact", "may_win"),
    [
        ("strassen", 1.04, False, False),
        ("strassen", 1.2, False, True),
        ("strassen", 1.04, True, True),
        ("direct", 1.04, False, True),
    ],
)
def test_a_variant_that_rounds_more_must_gain_much(variant, speedup, exact, may_win, store):
    target = Tuner(device="x86-64-v3", threads=1).target
    signature = kernel_signature(Sliding([Slide(1)] * 2, 32, 32, images=1).kernel)
    assert target.space.baseline(signature).variant == "direct"
    context = SearchContext(store, target, Advisor(target, None), None, "measured")
    trials = Trials(context, signature, [Dispatch(signature=signature)])
    scheme = next(
        x for x in ranked(signature.kernel, target.space.processor) if x.variant == variant
    )
    work = trials.work([candidate := trials.candidate(scheme.to_json())], "search")
    timing = Timing(seconds=1, baseline_seconds=speedup, speedup=speedup)
    trials.record(work, Outcome(trial=candidate.trial, status="ok", exact=exact, timing=timing))
    trials.refresh()
    assert bool(trials.leaders) == may_win


def test_candidates_share_compiles_and_each_is_timed_by_its_own_code(tuner, monkeypatch):
    [signature] = signatures(1)
    space, compiles, compile_file = tuner.target.space, [], dispatches.compile_file
    slow = space.baseline(signature).to_json() | {"variant": "direct"}
    slow["tile-sizes"] = {"cache": [0, 0, 0], "vector": [1, 4, 1]}
    schemes = [slow, *(x.to_json() for x in space.shortlist(signature)[1:4]), {"variant": "none"}]
    candidates = tuple(Candidate(trial=digest(x), scheme=x) for x in schemes)
    work = DispatchWork(platform=tuner.platform, signature=signature, candidates=candidates)
    monkeypatch.setattr(dispatches.host, "cores", lambda: 1)
    monkeypatch.setattr(dispatches, "compile_file", lambda *x: compiles.append(compile_file(*x)))
    with temporary_cache() as modules:
        outcomes = {x.trial: x for x in tuner.target.measure(work, modules)}
    ordered = [outcomes[x.trial] for x in candidates]
    assert [x.status for x in ordered] == ["ok"] * 4 + ["illegal"]
    assert len(compiles) == 1
    assert len({x.binary for x in ordered[:4]}) == 4


@pytest.mark.parametrize("device", ["znver3", "neoverse-n1"])
def test_each_seeded_layer_has_schemes_to_compare(device):
    space = Tuner(device=device, threads=1).target.space
    assert all(len(space.shortlist(x)) >= 4 for x in signatures(KINDS))


def test_calibrate_stores_new_trials_each_time(tiletune, store):
    counts = []
    for _ in range(2):
        done = json.loads(tiletune("calibrate", "--threads=1", "--budget=1s", "--json").out)
        counts.append(done["trials"])
    assert min(counts) >= 4
    assert store.studies.trial_count() == sum(counts)
    assert "no generated kernels" in tiletune("calibrate", "--target=snitch", code=2).err


def test_a_layer_that_typically_gets_one_token_has_tiles_for_a_prompt():
    space = Tuner(device="znver3", threads=1).target.space

    def scheme(tokens):
        rows = RunTimeSize(argument=0, typical=tokens)
        sums = FusedProgram(
            loops=(rows, 768), steps=(FusedStep(op="sums", type="f32"),), results=(0,)
        )
        kernel = Matmul(rows=rows, columns=768, depth=512, epilogue=sums)
        return space.baseline(kernel_signature(kernel))

    assert scheme(1) == scheme(128) and scheme(1).tile_rows >= 4


def test_every_mode_ranks_every_variant():
    filters = [([Slide(3)] * 2, 64), ([Slide(2)] * 2, 64), ([Slide(5)], 1)]
    kernels = [Sliding(slides, 64, columns, images=1).kernel for slides, columns in filters]
    kernels.append(Matmul(rows=64, columns=64, depth=64, epilogue=epilogue([64, 64], "f32")))
    space, ranked_variants = Tuner(device="znver3", threads=1).target.space, set()
    for signature in map(kernel_signature, kernels):
        schemes = ranked(signature.kernel, space.processor)
        ranked_variants |= {x.variant for x in Filter(space).rank(signature, schemes)}
        assert len({len(space.features(signature, x)) for x in schemes}) == 1
    assert ranked_variants == set(get_args(Variant))
