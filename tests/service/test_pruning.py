import os
import time

import pytest
from sqlalchemy import update

from tests.support.samples import KINDS, MATMUL, SCHEME, TIMING, plant_winner
from tiletune.db.tables import Job, Trial
from tiletune.models.values import digest
from tiletune.models.work import Outcome
from tiletune.system.settings import Settings

LONG_AGO = time.time() - 40 * 86_400
LOSER, IMPORTED, RECENT = (SCHEME | {"remainder": word} for word in ("mask", "a", "b"))


def test_only_what_is_old_and_unused_goes(http, store, tuner, tiletune):
    def upload(name):
        files = {"file": (name, KINDS["matmul"] + f"// {name}")}
        return http.post("/v1/models", files=files).json()["id"]

    def record(scheme, job):
        outcome = Outcome(trial=digest(scheme), status="ok", timing=TIMING)
        store.studies.record(study.id, scheme, outcome, job=job)

    study = plant_winner(store, tuner.platform, tuner.target.signature_of(MATMUL))
    for scheme in (None, SCHEME, LOSER, IMPORTED):
        record(scheme, None if scheme is IMPORTED else "job")
    old, busy = upload("old.mlir"), upload("busy.mlir")
    job = http.post("/v1/jobs", json={"model": busy, "threads": 2}).json()["id"]
    settings = Settings()
    for name in (job, "left-behind"):
        settings.job_folder(name).mkdir(parents=True)
    for path in settings.data.glob("*/*"):
        os.utime(path, (LONG_AGO, LONG_AGO))
    for table in (Job, Trial):
        store.database.change(update(table).values(created=LONG_AGO))
    fresh = upload("fresh.mlir")
    record(RECENT, "job")

    listed = tiletune("prune", "--older-than", "30d", "--dry-run").out
    assert all(word in listed for word in ("old.mlir", "left-behind", "would delete", "1 trials"))
    assert (settings.uploads / old).exists() and len(store.studies.trials(study.id)) == 5
    assert "deleted" in tiletune("prune", "--older-than", " 30 Days").out
    assert tiletune("prune", "--older-than", "30d", "--json").json == []
    assert {path.name for path in settings.data.glob("*/*")} == {busy, fresh, job}
    assert [t.scheme for t in store.studies.trials(study.id)] == [None, SCHEME, IMPORTED, RECENT]
    kept = store.studies.get(study.id)
    assert (kept.scheme, kept.trials) == (SCHEME, 4)
    assert "send the model again" in http.post("/v1/jobs", json={"model": old}).text


@pytest.mark.parametrize("text", ["30", "-1d", "2 months", ""])
def test_an_unclear_age_is_refused(text, tiletune):
    assert "is no age" in tiletune("prune", f"--older-than={text}", code=2).err
