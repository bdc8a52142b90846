import pytest

from tests.support.samples import KINDS, MATMUL, SCHEME, SNITCH, plant_winner, signature_of
from tiletune.compiler.iree import compiler
from tiletune.models.named import matmul_signature

QUERY = {"target": "cpu", "dispatch": MATMUL, "threads": 1}


def ask(http, **changes):
    return http.post("/v1/tiles/query", json=QUERY | changes)


@pytest.fixture
def winner(store, tuner):
    return plant_winner(store, tuner.platform, tuner.target.signature_of(MATMUL))


@pytest.mark.parametrize("target", ["cpu", "apple-m1", "apple-m1-gpu", "snitch"])
def test_every_target_predicts_without_compiling(target, http, monkeypatch):
    assert target in [item["name"] for item in http.get("/v1/targets").json()["items"]]
    monkeypatch.setattr(compiler, "run", None)
    name = {"snitch": SNITCH, "cpu": "matmul_1x3072x768_f32"}.get(target, "matmul_250x512x512_f32")
    haswell = {"name": "haswell", "architecture": "x86_64", "vector_bytes": 32, "registers": 16}
    platform = {"device": "haswell", "hardware": haswell} if target == "cpu" else None
    answer = ask(http, target=target, dispatch=name, platform=platform).json()
    assert (answer["source"], answer["evidence"]) == ("predicted", "none") and answer["scheme"]


def test_the_stored_best_comes_with_its_evidence(http, winner):
    by_signature = ask(
        http, dispatch=None, signature=signature_of(KINDS["matmul"]).to_json()
    ).json()
    assert by_signature == ask(http).json()
    assert [by_signature[x] for x in ("scheme", "source", "evidence")] == [
        SCHEME,
        "measured",
        "dispatch",
    ]
    for verdict in ("kept", "taken_back"):  # One model that did not gain binds no other.
        http.post("/v1/schemes/verdicts", json={"threads": 1, verdict: [winner.signature_key]})
        assert ask(http).json()["evidence"] == "model"
    assert ask(http).json()["scheme"] == SCHEME


@pytest.mark.parametrize(
    "other",
    [{"threads": 2}, {"platform": {"compiler": "3.13.0"}}, {"platform": {"device": "x86-64-v2"}}],
)
def test_another_platforms_result_is_never_served_as_measured(other, http, winner):
    assert ask(http, **other).json()["source"] in ("predicted", "default")


def test_a_batch_names_the_best_recipe_and_queues_its_misses(http, winner):
    stored, small, large = (
        matmul_signature([n, 96, 48], "f32", "f32", False).to_json() for n in (64, 128, 4096)
    )
    recipes = [
        {"recipe": [], "signatures": [large]},
        {"recipe": ["padding"], "signatures": [stored, small]},
    ]
    answer = http.post(
        "/v1/tiles/query/batch", json={"threads": 1, "recipes": recipes, "tune_misses": True}
    ).json()
    assert answer["best"] == ["padding"] and answer["recipes"][1]["picks"][0]["scheme"] == SCHEME
    assert http.get(f"/v1/jobs/{answer['job']}").json()["name"] == "matmul 128x96x48 f32"
    assert ask(http, tune_misses=True).json()["job"] is None


def test_schemes_move_between_installations(http, winner, tiletune):
    tiletune("schemes", "export", "-o", "schemes.json")
    for new in (1, 0):
        assert (
            f"{new} of 1" in tiletune("schemes", "import", "schemes.json", "--db", "other.db").out
        )
    [row] = tiletune("propose", MATMUL, "--threads", 1, "--db", "other.db", "--json").json["rows"]
    assert row["pick"]["scheme"] == SCHEME

    archive = http.get("/v1/schemes/export").json()
    archive["schemes"][0]["platform"]["threads"] = 7
    assert http.post("/v1/schemes/import", json=archive).json() == {"new": 1}
    assert http.get("/v1/schemes?limit=1").json()["total"] == 2
    archive["schemes"][0]["scheme"]["tile-sizes"]["distribution"] = [0, 0, 4]
    assert http.post("/v1/schemes/import", json=archive).json()["error"]["field"] == "schemes.0"


def test_metrics_count_answers(http, winner):
    ask(http)
    assert 'tiletune_answers_total{source="measured"} 1.0' in http.get("/metrics").text
