"""What the store must do, on SQLite and on PostgreSQL."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import create_engine, text

from tests.support.samples import MATMUL, SCHEME, TIMING, plant_winner
from tests.support.servers import Starter
from tiletune.db.store import Store
from tiletune.db.studies import lineage
from tiletune.db.tables import Base
from tiletune.models.errors import BadInput, TiletuneError
from tiletune.models.work import Outcome
from tiletune.tuner.jobs.request import JobRequest, submit


@pytest.fixture(scope="module")
def postgres():
    with Starter() as start:
        yield start.postgres().url


@pytest.fixture(params=["sqlite", "postgresql"])
def address(request):
    if request.param == "sqlite":
        return "my store.db"
    url, name = request.getfixturevalue("postgres"), f"test_{uuid.uuid4().hex}"
    with create_engine(
        url.replace("://", "+psycopg://"), isolation_level="AUTOCOMMIT"
    ).connect() as admin:
        admin.execute(text(f"CREATE DATABASE {name}"))
    return url.removesuffix("postgres") + name


@pytest.fixture
def store(address):
    opened = Store(address)
    yield opened
    opened.database.engine.dispose()


@pytest.fixture
def request_(tuner):
    return JobRequest(platform=tuner.platform, dispatches=tuner.inspect([MATMUL]))


def at_once(action, count=6):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(action, range(count)))


def test_the_migrations_give_the_schema_even_when_raced(address):
    store, *_ = at_once(lambda _: Store(address), 3)
    with store.database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_a_newer_database_is_refused(store, address):
    store.database.change(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(TiletuneError, match="newer tiletune"):
        Store(address)


def test_a_trial_is_stored_and_counted_once(store, request_):
    job = submit(store, request_, False)
    study = store.studies.open(request_.platform, request_.dispatches[0].signature)
    outcome = Outcome(trial="a" * 32, status="ok", timing=TIMING, detail="'; DROP TABLE jobs; --")
    assert sum(at_once(lambda _: store.studies.record(study.id, SCHEME, outcome, job=job.id))) == 1
    [trial] = store.studies.trials(study.id)
    assert (trial.scheme, trial.speedup, trial.detail) == (SCHEME, 2, outcome.detail)
    assert store.jobs.get(job.id).trials == store.studies.trial_count() == 1


def test_a_retired_winner_keeps_its_history(store, request_):
    platform, signature = request_.platform, request_.dispatches[0].signature
    study = plant_winner(store, platform, signature)
    assert store.studies.pick(platform, signature).scheme == SCHEME
    store.studies.retire(study, SCHEME, None, "slower")
    assert store.studies.pick(platform, signature) is None
    assert [event.kind for event in store.studies.history(lineage(study))] == ["won", "retired"]


def test_equal_requests_get_one_job_and_one_holder(store, request_):
    jobs = at_once(lambda _: submit(store, request_, True))
    assert len({job.id for job in jobs}) == 1
    taken = at_once(lambda number: store.jobs.take(jobs[0], f"host:{number}"))
    holder = f"host:{taken.index(True)}"
    assert sum(taken) == 1 and store.jobs.renew(jobs[0].id, holder)
    assert store.jobs.end(jobs[0].id, "cancelled") and not store.jobs.renew(jobs[0].id, holder)
    assert submit(store, request_, True).id != jobs[0].id


def test_a_batch_has_one_worker_at_a_time(store):
    fleet = store.fleet
    fleet.open("batch", "job", {})
    [claimed] = filter(None, at_once(lambda number: fleet.claim("batch", f"w{number}")))
    assert fleet.report("batch", claimed.worker, [{"trial": "a"}], done=False)
    assert not fleet.presume_dead(claimed)
    assert fleet.presume_dead(fleet.get("batch"))
    assert fleet.claim("batch", "heir").outcomes == [{"trial": "a"}]
    assert not fleet.report("batch", claimed.worker, [], done=True)


def test_tokens_are_hashed_and_revocable(store):
    tokens = store.tokens
    assert tokens.access(None) == "write"
    secret = tokens.create("reader", can_write=False)
    assert [tokens.access(x) for x in (secret, "guess", None)] == ["read", "none", "none"]
    assert secret not in str(vars(tokens.all()[0]))
    with pytest.raises(BadInput):
        tokens.create("reader", can_write=True)
    tokens.revoke("reader")
    assert tokens.access(secret) == tokens.access(None) == "none"
