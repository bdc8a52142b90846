"""Generated kernels and typical sizes in the service."""

import json
import re
from pathlib import Path

import pytest

from tests.support.networks import dynamic_dense
from tests.support.samples import KINDS, plant_winner, signature_of
from tests.support.servers import ended
from tiletune.db.store import Store
from tiletune.db.studies import lineage
from tiletune.tuner.jobs.request import JobRequest
from tiletune.tuner.upkeep.revalidation import revalidate


def upload(http, file):
    return http.post("/v1/models", files={"file": (file.name, file.read_bytes())}).json()["id"]


def test_a_kernel_is_searched_stored_served_archived_and_revalidated(start, store, tuner, tiletune):
    signature, http = signature_of(KINDS["matmul"], recipe=("kernels",)), start.service().http
    query = {"signature": signature.to_json(), "threads": 1}
    default = http.post("/v1/tiles/query", json=query).json()
    assert signature.kernel and default["source"] == "predicted" and "variant" in default["scheme"]

    asked = {"signatures": [signature.to_json()], "threads": 1, "trials": 3}
    job = ended(http, http.post("/v1/jobs", json=asked).json()["id"])
    assert (job["state"], job["trials"]) == ("done", 3)
    study = store.studies.open(tuner.platform, signature)
    tried = [trial for trial in store.studies.trials(study.id) if trial.scheme]
    assert tried and all(t.status == "ok" and "variant" in t.scheme for t in tried)

    # Which scheme wins depends on timings, so one is made the winner.
    scheme = tried[0].scheme
    plant_winner(store, tuner.platform, signature, scheme)
    answer = http.post("/v1/tiles/query", json=query).json()
    assert (answer["scheme"], answer["source"]) == (scheme, "measured")
    assert http.get(f"/dispatches/{study.id}").status_code == 200

    tiletune("schemes", "export", "-o", "schemes.json")
    assert json.loads(Path("schemes.json").read_text())["version"] == 2
    assert "1 of 1" in tiletune("schemes", "import", "schemes.json", "--db", "other.db").out
    other = Store("other.db")
    assert other.studies.pick(tuner.platform, signature).scheme == scheme
    [result] = revalidate(other, None, False, None, lambda *_: None)
    assert result.verdict in ("held", "retired") and result.now, result
    assert other.studies.history(lineage(study))[-1].kind == result.verdict


def test_a_plain_job_on_a_model_gets_kernels(start):
    http = start.service().http
    asked = {"model": upload(http, dynamic_dense()[0]), "recipe": ["kernels"], "trials": 1}
    job = ended(http, http.post("/v1/jobs", json=asked | {"threads": 1}).json()["id"])
    assert (job["state"], job["report"]["check"]) == ("done", "ok")
    # Whether the kernel is kept depends on timings, but it was searched.
    assert "kernel_" in json.dumps(job["report"]) or "kernels" in " ".join(job["report"]["notes"])


def test_typical_sizes_reach_the_job_from_the_api_and_from_the_form(http, store):
    model = upload(http, dynamic_dense()[0])
    asked = {"model": model, "typical": {"rows": [2, 40]}, "version": 2}
    by_api = http.post("/v1/jobs", json=asked).json()["id"]
    form = http.post("/jobs", data={"model": model, "typical": "rows = 3, 50"})
    by_form = form.url.path.rpartition("/")[2]
    for job, sizes in ((by_api, (2, 40)), (by_form, (3, 50))):
        request = JobRequest(**store.jobs.get(job).request)
        assert request.model.typical == {"rows": sizes}


@pytest.mark.parametrize("sizes", [[], [-1], ["many"], [2**31], [*range(1, 10)]])
def test_bad_typical_sizes_are_refused_by_both(sizes, http):
    model = upload(http, dynamic_dense()[0])
    answer = http.post("/v1/jobs", json={"model": model, "typical": {"rows": sizes}, "version": 2})
    assert answer.is_client_error and answer.json()["error"]["field"].startswith("typical")
    form = http.post("/jobs", data={"model": model, "typical": f"rows={','.join(map(str, sizes))}"})
    problem = re.search(r'role="alert"[^>]*>([^<]*)', form.text)[1]
    assert form.is_client_error and problem.startswith("Typical sizes: rows=")
    assert http.get("/v1/jobs").json()["total"] == 0
