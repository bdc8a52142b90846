import csv
from pathlib import Path

from tests.support.samples import KINDS, MATMUL, plant_winner, write
from tiletune.db.studies import lineage
from tiletune.models.named import matmul_signature
from tiletune.models.platform import Platform


def test_a_sweep_resumes_and_its_csv_can_be_imported_elsewhere(tiletune, store):
    words = ["sweep", write(KINDS["matmul"]), "--threads", 1, "--tiles", "2,16,1"]
    tiletune(*words)
    tiletune(*words, "--tiles", "4,16,2")
    with Path("sweep.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [(row["tiles"], row["source"]) for row in rows] == [
        ("2x16x1", "measured"),
        ("4x16x2", "measured"),
    ]
    assert store.studies.trial_count() == 2 and "4x16x2" in Path("sweep.html").read_text()
    assert "2 new" in tiletune("import-csv", "sweep.csv", "--threads", 1, "--db", "other.db").out


def test_estimates_come_in_the_order_given(tiletune):
    scalar, vector = tiletune(
        "estimate", MATMUL, "--tiles", "1,1,1", "--tiles", "4,16,1", "--json"
    ).json
    assert scalar["cycles"] > vector["cycles"] and scalar["source"] == "predicted"


def test_revalidation_retires_planted_regressions_and_queues_searches(tiletune, tuner, store):
    old = Platform(**tuner.platform.to_json() | {"compiler": "3.0.0"})
    scalar = {"tile-sizes": {"distribution": [1, 1, 0], "vector": [1, 1, 1]}}
    illegal = {"tile-sizes": {"distribution": [0, 0, 4]}}
    studies = [
        plant_winner(store, old, matmul_signature([64, 96, depth], "f32", "f32", False), scheme)
        for depth, scheme in ((48, scalar), (64, illegal))
    ]
    results = tiletune("revalidate", "--retune", "--json", code=1).json
    assert [result["verdict"] for result in results] == ["retired"] * 2
    for study in studies:
        history = [(event.kind, event.compiler) for event in store.studies.history(lineage(study))]
        assert history == [("won", "3.0.0"), ("retired", tuner.platform.compiler)]
    assert len(store.jobs.open_for_service()) == 2
    assert tiletune("revalidate", "--json").json == []
    [row] = tiletune("propose", MATMUL, "--threads", 1, "--json").json["rows"]
    assert row["pick"].get("scheme") != scalar
