"""Fills a store with made-up rows, for the benchmarks of the service's own speed."""

import random
import time

from sqlalchemy import insert

from tiletune.db.studies import study_id
from tiletune.db.tables import Event, Job, Study, Trial
from tiletune.models.job import Report, Row
from tiletune.models.named import matmul_signature
from tiletune.models.tiles import Pick
from tiletune.models.values import digest
from tiletune.models.work import Timing
from tiletune.tuner.jobs.request import JobRequest

TIMING = Timing(seconds=1e-3, baseline_seconds=2e-3, speedup=2, low=1.9, high=2.1)
SCHEME = {"tile-sizes": {"distribution": [0, 0, 0], "vector": [4, 16, 1]}, "remainder": "peel"}


def signature_number(number):
    return matmul_signature([128 + number % 1000, 256 + number // 1000, 64], "f32", "f32", False)


def _insert(store, table, rows):
    with store.database.engine.begin() as connection:
        connection.execute(insert(table), rows)


def add_winners(tuner, count):
    """Returns the ids of their studies."""
    platform = tuner.platform
    shared = {"target": "cpu", "platform_key": platform.key, "platform": platform.to_json()}
    shared |= {"scheme": SCHEME, "default_scheme": SCHEME, "timing": TIMING.to_json()}
    shared |= {"source": "measured", "evidence": "dispatch", "family": "matmul"}
    rows = [
        shared
        | {
            "id": study_id(platform, s),
            "signature_key": s.key,
            "signature": s.to_json(),
            "summary": s.summary,
        }
        for s in map(signature_number, range(count))
    ]
    _insert(tuner.store, Study, rows)
    won = {
        "device": platform.device,
        "compiler": platform.compiler,
        "kind": "won",
        "source": "measured",
        "speedup": 2,
    }
    _insert(
        tuner.store,
        Event,
        [won | {"lineage": x["id"], "study_id": x["id"], "summary": x["summary"]} for x in rows],
    )
    return [row["id"] for row in rows]


def add_trials(tuner, studies, each):
    schemes = [s.to_json() for s in tuner.target.space.schemes(signature_number(0))]
    shared = {
        "stage": "search",
        "status": "ok",
        "source": "measured",
        "on_stand_in": False,
        "exact": False,
    }
    shared |= {"timing": TIMING.to_json(), "seconds": TIMING.seconds}
    chooser = random.Random(0)
    for study in studies:
        own = (
            {
                "id": f"{study}{each}-{n}",
                "scheme": chooser.choice(schemes),
                "speedup": chooser.uniform(0.2, 2),
            }
            for n in range(each)
        )
        _insert(tuner.store, Trial, [shared | row | {"study_id": study} for row in own])


def add_jobs(tuner, studies, count):
    """Finished ones, with a row for each of the studies. Returns their ids."""
    pick = Pick(scheme=SCHEME, source="measured", speedup=2)
    rows = [
        Row(
            name=f"dispatch_{n}",
            calls=1,
            study=study,
            pick=pick,
            seconds_before=2e-3,
            seconds_after=1e-3,
        )
        for n, study in enumerate(studies)
    ]
    shared = {
        "is_model": True,
        "for_service": True,
        "state": "done",
        "speedup": 2,
        "created": time.time(),
    }
    shared |= {"platform": tuner.platform.to_json(), "platform_key": tuner.platform.key}
    shared |= {"report": Report(platform=tuner.platform, rows=rows, timing=TIMING).to_json()}
    shared |= {"request": JobRequest(platform=tuner.platform).to_json()}
    _insert(
        tuner.store,
        Job,
        [shared | {"id": digest(n), "name": f"model {n}.onnx"} for n in range(count)],
    )
    return [digest(n) for n in range(count)]
