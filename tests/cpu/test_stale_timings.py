"""What was timed under another version of the kernels' generator."""

import shutil
from pathlib import Path

import pytest

from tests.support.programs import ROOT
from tests.support.samples import KINDS, SCHEME, model, plant_winner, signature_of
from tiletune.compiler.generator_version import generator_version
from tiletune.db.store import Store
from tiletune.models.dispatch import Dispatch
from tiletune.models.platform import PartialPlatform
from tiletune.models.work import Outcome
from tiletune.service.fleet.roster import pool_of
from tiletune.tuner.advice.advisor import Advisor
from tiletune.tuner.jobs.request import subject_of
from tiletune.tuner.search.search import Search, SearchContext
from tiletune.tuner.targets.registry import resolve, target_for
from tiletune.tuner.upkeep.archive import export_archive, import_archive


@pytest.fixture
def earlier(tuner):
    return tuner.platform.model_copy(update={"generator": "0" * 32})


def test_the_version_follows_the_kernels_code_and_not_its_place():
    for folder in ("compiler", "models"):
        shutil.copytree(ROOT / folder, folder, ignore=shutil.ignore_patterns("__pycache__"))
    assert generator_version.__wrapped__(Path.cwd()) == generator_version()
    source = max(Path("compiler/kernels").rglob("*.py"))
    source.write_text(source.read_text() + "changed = True\n")
    assert generator_version.__wrapped__(Path.cwd()) != generator_version()


def test_a_kernels_old_winner_is_a_hint_and_is_timed_again(tuner, store, earlier):
    signature = signature_of(KINDS["matmul"], recipe=("kernels",))
    advisor, dispatch = Advisor(tuner.target, store), Dispatch(signature=signature)
    ranked = advisor.model_for(signature).rank(signature, tuner.target.space.schemes(signature))
    scheme = ranked[1].to_json()
    old = plant_winner(store, earlier, signature, scheme)
    store.studies.record(old.id, scheme, Outcome(trial="0" * 32, status="ok"))
    store.studies.set_evidence(tuner.platform, [signature.key], "model")
    assert store.studies.get(old.id).evidence == "dispatch"

    import_archive(other := Store("other.db"), export_archive(store))
    for place in (store, other):
        pick = Advisor(tuner.target, place).pick(dispatch)
        assert (pick.scheme, pick.source) == (scheme, "predicted") and "version" in pick.reason
    search = Search(
        SearchContext(store, tuner.target, advisor, "job", "measured"), signature, [dispatch]
    )
    assert search.trials == [] and search.study.platform["generator"] == generator_version()
    assert scheme in [candidate.scheme for candidate in search.ask(2).candidates]


def test_the_winners_of_irees_own_dispatches_hold(tuner, store, earlier):
    plant_winner(store, earlier, signature := signature_of(KINDS["matmul"]))
    pick = store.studies.pick(tuner.platform, signature)
    assert (pick.scheme, pick.source) == (SCHEME, "measured")


def test_jobs_and_workers_of_another_version_do_not_stand_in(tuner, earlier):
    assert subject_of(model(), earlier) != subject_of(model(), tuner.platform)
    assert pool_of(earlier, "measured") != pool_of(tuner.platform, "measured")
    assert target_for(earlier).platform == tuner.platform


def test_the_platform_of_an_answer_can_be_sent_back(tuner, earlier):
    assert resolve(PartialPlatform.model_validate(earlier.to_json())) == tuner.platform
