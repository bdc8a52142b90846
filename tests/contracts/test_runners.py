"""What every runner must do."""

import pytest

from tests.support.samples import MATMUL, SCHEME, work_for
from tests.support.servers import wait_for
from tiletune.service.fleet.roster import Roster
from tiletune.service.fleet.runner import FleetRunner
from tiletune.system.module_cache import ModuleCache
from tiletune.tuner.search.runner import LocalRunner


@pytest.fixture(params=["local", "fleet"])
def runner(request, tuner, start, tmp_path):
    if request.param == "local":
        return LocalRunner(tuner.target, ModuleCache(tmp_path))
    broker = start.redis().url
    start.tiletune("worker", "--broker", broker, "--server", start.service("--broker", broker).url)
    wait_for(Roster(tuner.store).alive)
    return FleetRunner(tuner.store, broker, "0" * 32, tuner.target, ModuleCache(tmp_path))


def test_a_batch_gives_one_typed_outcome_for_each_candidate(runner, tuner):
    illegal = {"tile-sizes": {"distribution": [0, 0, 4]}}
    work = work_for(tuner.target, tuner.target.signature_of(MATMUL), [None, SCHEME, illegal])
    statuses = [(outcome.trial, outcome.status) for outcome in runner.run(work)]
    expected = zip((c.trial for c in work.candidates), ("ok", "ok", "illegal"), strict=True)
    assert sorted(statuses) == sorted(expected)
    assert (runner.source, runner.waiting_for(), runner.unfinished()) == ("measured", None, [])
    assert runner.slots() >= 1
