"""What tuning finds reaches the next start."""

import onnx
import pytest

from tests.support.applications import one_thread
from tests.support.onnx_graphs import assert_same, normal, parsed, reference
from tests.support.samples import plant_winner
from tiletune.db.store import Store
from tiletune.session import InferenceSession
from tiletune.session.identity import store_version
from tiletune.session.winners import find_winners
from tiletune.tuner.api import Effort, model_file
from tiletune.tuner.jobs.request import JobRequest

FEED = {"x": normal(24, 32)}


@pytest.fixture
def model():
    proto = parsed("(float[n, 32] x) => (float[n, 48] y) { y = MatMul(x, w) }", w=normal(32, 48))
    onnx.save(proto, "net.onnx")
    return proto


def build_of_a_start(model):
    session = InferenceSession("net.onnx", one_thread())
    session.run(None, FEED)
    session.wait()
    assert session.status.speedup, session.status
    assert_same(session.run(None, FEED), reference(model)(FEED))
    return session._tiletune.build.record


def test_the_service_gets_signatures_and_gives_winners(model, start, tuner, monkeypatch):
    # With a broker and no worker, the job stays in the queue.
    service = start.service("--db", "service.db", "--broker", start.redis().url)
    monkeypatch.setenv("TILETUNE_SERVER", service.url)
    first = build_of_a_start(model)
    store = Store("service.db")
    [job] = store.jobs.open_for_service()
    request = JobRequest.model_validate(job.request)
    assert request.model is None and first.winners is None and first.store_version is None

    [signature] = [dispatch.signature for dispatch in request.dispatches]
    space = tuner.target.space
    scheme = space.schemes(signature)[-1]
    plant_winner(store, tuner.platform, signature, scheme.to_json())
    second = build_of_a_start(model)
    assert second.winners and second.module != first.module
    assert build_of_a_start(model) == second


def test_a_local_tune_counts_whatever_its_typical_sizes(model, tuner):
    before = find_winners(tuner, model_file("net.onnx", typical={"n": [24]}), None, is_first=True)
    report = tuner.tune(model_file("net.onnx", typical={"n": [8]}), Effort(trials=1))
    assert before.tiles is None and before.store_version != store_version()
    after = find_winners(tuner, before.model, None, is_first=False)
    assert after.tiles == report.tiles and after.model.typical == {"n": (8,)}
