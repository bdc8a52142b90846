"""A job that ends early leaves the best that is known, and nothing that is unconfirmed.

Timings are scripted, since real ones cannot be made to lose or to be lucky.
"""

import pytest

from tests.support.samples import KINDS, MATMUL, SNITCH
from tiletune.models.work import Outcome, Timing
from tiletune.system.stopping import Stopped
from tiletune.tuner.jobs.execute import Interrupted, execute
from tiletune.tuner.jobs.lease import Lease


class Killed(BaseException):
    pass


class Scripted:
    """A runner under which all is `speedup` times faster, until `ends` raises for some work."""

    source = "measured"

    def __init__(self, speedup, ends):
        self.speedup, self.ends, self.works = speedup, ends, []

    def run(self, work):
        self.works.append(work)
        self.ends(self.works)
        interval = {"low": 0.9 * self.speedup, "high": 1.1 * self.speedup}
        timing = Timing(
            seconds=1e-3, baseline_seconds=1e-3 * self.speedup, speedup=self.speedup, **interval
        )
        return [Outcome(trial=x.trial, status="ok", timing=timing) for x in work.candidates]

    def slots(self):
        return 1

    def unfinished(self):
        return []

    def waiting_for(self):
        return None


def run(http, store, runner, **request):
    job = http.post("/v1/jobs", json={"threads": 1, **request}).json()["id"]
    lease = Lease(store, store.jobs.get(job), lambda *_: None)
    assert lease.take()
    with pytest.raises((Interrupted, Killed)):
        execute(lease, lambda *_: runner)
    http.post(f"/v1/jobs/{job}/cancel")
    return http.get(f"/v1/jobs/{job}/tiles").json()


@pytest.mark.parametrize(
    ("timed", "speedup", "ending", "recipe"),
    [(0, 3, Stopped, ["kernels"]), (1, 3, Killed, ["kernels"]), (1, 0.5, Stopped, [])],
)
def test_a_cancel_in_the_race_leaves_its_leader(timed, speedup, ending, recipe, http, store):
    def ends(works):
        if len(works) > timed:
            raise ending

    model = http.post("/v1/models", files={"file": ("m.mlir", KINDS["matmul"])}).json()["id"]
    tiles = run(http, store, Scripted(speedup, ends), model=model)
    assert tiles["recipe"] == recipe
    assert any(x.get("scheme") for x in tiles["dispatches"].values()) == bool(recipe)


@pytest.mark.parametrize("finals", [0, 1])
def test_only_a_final_makes_a_timing_the_result(finals, http, store):
    def ends(works):
        if sum(work.stage == "final" for work in works) > finals:
            raise Stopped

    names = [MATMUL, "matmul_32x96x48_f32"]
    tiles = run(http, store, Scripted(3.28, ends), signatures=names, trials=3)
    measured = [x for x in tiles["dispatches"].values() if x["source"] == "measured"]
    assert [(x["speedup"], x["evidence"]) for x in measured] == [(3.28, "stand-in")] * finals


@pytest.mark.parametrize(
    ("target", "name"), [("apple-m1", MATMUL), ("apple-m1-gpu", MATMUL), ("snitch", SNITCH)]
)
def test_a_job_that_waits_for_a_worker_leaves_its_proposal(target, name, http, service):
    service.broker = "a fleet"
    started = http.post("/jobs", data={"target": target, "signatures": name})
    job = started.url.path.rpartition("/")[2]
    assert "See the best so far" in http.post(f"/jobs/{job}/cancel").text
    report = http.get(f"/v1/jobs/{job}").json()["report"]
    assert report["platform"]["target"] == target and len(report["rows"]) == 1
    assert http.get(f"/models/{job}").status_code == 200


def test_the_overview_lists_a_fleets_workers(http, service, tuner):
    service.broker = "a fleet"
    worker = {"name": "rack-7", "platform": tuner.platform.to_json(), "cores": 4}
    assert http.post("/v1/workers", json=worker | {"source": "measured"}).status_code == 204
    assert "rack-7" in http.get("/").text
