"""What is known of a model before its job, and the module that comes after it."""

import re
from pathlib import Path

import numpy as np
from sqlalchemy import select

from tests.support.samples import normal, onnx_model
from tiletune.db.tables import Job, Upload
from tiletune.models.job import Report
from tiletune.runtime import load
from tiletune.tuner.upkeep.pruning import stored_bytes

PRODUCT = [("MatMul", "x w", "y")]


def send(http, path, route="/jobs/model", name=None):
    return http.post(route, files={"file": (name or path.name, path.read_bytes())})


def test_every_listed_size_works_in_both_fields_and_mistakes_make_no_job(http, store):
    shape = ["?", "past + 1", "frame count", 8]
    hints = send(http, onnx_model(PRODUCT, shape, None, {"w": normal(8, 4)})).json()
    assert hints["sizes"] == "This model has x.0, past + 1, frame count."

    def begin(**fields):
        return http.post("/jobs", data={"model": hints["id"], **fields}, follow_redirects=False)

    for wrong in ({"dims": "?=1"}, {"typical": "frames=1,2"}, {"function": "head"}):
        refused = begin(**wrong)
        assert refused.status_code == 422 and "the model has no" in refused.text
    assert http.post("/v1/jobs", json={"model": hints["id"], "dims": {"n": 1}}).status_code == 422
    assert not store.database.all(select(Job))
    for field in ("dims", "typical"):
        job = store.jobs.get(begin(**{field: hints[field]}).headers["location"].split("/")[-1])
        assert list(job.request["model"][field]) == ["x.0", "past + 1", "frame count"]


def test_a_refused_file_is_not_kept(http, store):
    unknown = onnx_model([("Mystery", "x", "y")], [4], [4], {}, "unknown.onnx")
    weights = {"w": normal(48, 96)}
    split = onnx_model(PRODUCT, [4, 48], [4, 96], weights, save_as_external_data=True)
    assert "Mystery" in send(http, unknown).json()["error"]["message"]
    assert "its own weights" in send(http, split, "/jobs").text
    assert not store.database.all(select(Upload)) and not any(Path("data/models").iterdir())


def test_equal_bytes_keep_each_name_and_are_stored_once(http):
    model = onnx_model(PRODUCT, [4, 8], [4, 4], {"w": normal(8, 4)})
    names = ("mine.onnx", "theirs.mlir", "mine.onnx")
    mine, theirs, again = (send(http, model, "/v1/models", name).json()["id"] for name in names)
    assert mine == again != theirs and stored_bytes() <= model.stat().st_size
    for upload, name in zip((mine, theirs), names, strict=False):
        assert http.post("/v1/jobs", json={"model": upload}).json()["name"] == name


def test_the_module_of_a_finished_job_runs_as_its_page_says(http, store):
    weights, inputs = normal(8, 4), [normal(4, 8)]
    upload = send(http, onnx_model(PRODUCT, [4, 8], [4, 4], {"w": weights}), "/v1/models").json()
    job = http.post("/v1/jobs", json={"model": upload["id"], "threads": 1}).json()
    assert http.post(f"/v1/jobs/{job['id']}/module").status_code == 409
    report = Report(platform=job["platform"], recipe=["kernels"], rows=())
    store.jobs.end(job["id"], "done", report=report)
    page = http.get(f"/jobs/{job['id']}").text
    module = http.post(re.search(r'action="([^"]*module)"', page)[1])
    assert module.status_code == 200, module.text
    Path("model.vmfb").write_bytes(module.content)
    names = {"inputs": inputs}
    exec(re.search(r'class="lines">([^<]*)', page)[1], names)
    assert names["load"] is load
    np.testing.assert_allclose(names["outputs"], inputs[0] @ weights, atol=1e-5)
