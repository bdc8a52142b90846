"""Each folder in `formats` was written by a release, and never changes. See docs/formats.md."""

import gzip
import json
import platform
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from alembic import command
from fastapi.testclient import TestClient
from sqlalchemy import MetaData, create_engine, select

from tests.release import surface
from tests.support.samples import SMALL_NET, normal
from tiletune.db.migrations.runner import configuration
from tiletune.db.store import Store
from tiletune.db.studies import lineage
from tiletune.db.tables import Base, Job, Study
from tiletune.models.job import Report
from tiletune.models.platform import Platform
from tiletune.models.signature import Signature
from tiletune.runtime import load
from tiletune.service.app import create_app
from tiletune.service.state import Service
from tiletune.tuner.jobs.request import JobRequest
from tiletune.tuner.targets.registry import with_own_generator

RELEASES = sorted(Path(__file__).with_name("formats").iterdir())
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
each_of_the_first_schema = pytest.mark.parametrize("release", RELEASES[:2], ids=["1", "2"])


def frozen(release):
    return json.loads(gzip.decompress((release / "surface.json.gz").read_bytes()))


@each_release
def test_no_command_flag_function_recipe_or_target_is_gone(release):
    for kind, names in surface.names().items():
        assert set(frozen(release)[kind]) - set(names) == set()


def promises(node, path=()):
    """Every route, status, parameter, field, type and allowed value of an OpenAPI document."""
    if isinstance(node, dict):
        for key, inner in node.items():
            if key not in (
                "description",
                "summary",
                "title",
                "examples",
                "info",
                "required",
                "tags",
            ):
                # A field may come to allow other types too.
                yield from promises(inner, path if key == "anyOf" else (*path, key))
    elif isinstance(node, list):
        for inner in node:
            yield from promises(inner, path)
    elif path[-1] == "const":  # One allowed value, which others may join.
        yield (*path[:-1], "enum", node)
    else:
        yield (*path, node if path[-1] in ("enum", "type", "name", "$ref") else None)


@each_release
def test_the_api_keeps_its_promises_and_demands_nothing_new(release):
    old, new = frozen(release)["openapi"], surface.openapi()
    assert set(promises(old)) - set(promises(new)) == set()
    for name, schema in old["components"]["schemas"].items():
        assert set(new["components"]["schemas"][name].get("required", ())) == set(
            schema.get("required", ())
        )


@each_release
def test_its_database_opens_whole(release):
    Path("old.db").write_bytes(gzip.decompress((release / "tiletune.db.gz").read_bytes()))
    with closing(sqlite3.connect("old.db")) as old:
        tables = [
            name for (name,) in old.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        ]
        counts = {
            name: old.execute(f"SELECT count(*) FROM {name}").fetchone()[0]
            for name in tables
            if name != "alembic_version"
        }
    store = Store("old.db")
    assert {
        name: store.database.count(select(Base.metadata.tables[name])) for name in counts
    } == counts
    http = TestClient(create_app(Service(store)), base_url="http://localhost")
    for study in store.database.all(select(Study)):
        verdict = store.studies.pick(Platform(**study.platform), Signature(**study.signature))
        assert study.evidence == "none" or verdict.scheme == study.scheme
        assert http.get(f"/dispatches/{study.id}").status_code == 200
    for job in store.database.all(select(Job)):
        assert JobRequest(**job.request).platform == Report(**job.report).platform
        assert http.get(f"/v1/jobs/{job.id}/tiles").status_code == 200
    assert counts["trials"] > 10 and counts["jobs"] > 1


@each_of_the_first_schema
def test_its_verdicts_that_no_longer_hold_are_withdrawn(release):
    Path("old.db").write_bytes(gzip.decompress((release / "tiletune.db.gz").read_bytes()))
    with closing(sqlite3.connect("old.db")) as old, old:
        barred = old.execute("UPDATE studies SET evidence = 'taken-back' WHERE scheme IS NOT NULL")
        old.execute("""UPDATE jobs SET plan = '{"recipe": []}'""")
    store = Store("old.db")
    assert [x.evidence for x in store.studies.winners()] == ["dispatch"] * barred.rowcount != []
    assert {(job.subject, job.plan) for job in store.database.all(select(Job))} == {(None, None)}


@each_of_the_first_schema
def test_its_rows_migrate_in_postgresql_too(release, start):
    Path("old.db").write_bytes(gzip.decompress((release / "tiletune.db.gz").read_bytes()))
    url = start.postgres().url
    old, new = create_engine("sqlite:///old.db"), create_engine(url.replace(":", "+psycopg:", 1))
    with old.connect() as source, new.begin() as copy:
        command.upgrade(configuration(copy), "0001")
        (schema := MetaData()).reflect(source, only=["studies", "jobs"])
        for table in schema.tables.values():
            copy.execute(table.insert(), source.execute(table.select()).mappings().all())
    jobs = Store(url).database.all(select(Job))
    assert jobs and all(JobRequest(**job.request) and job.subject is None for job in jobs)


@each_of_the_first_schema
def test_its_figures_for_kernels_are_hints_and_its_others_hold(release):
    Path("old.db").write_bytes(gzip.decompress((release / "tiletune.db.gz").read_bytes()))
    store = Store("old.db")
    for study in store.studies.winners():
        today, signature = (
            with_own_generator(Platform(**study.platform)),
            Signature(**study.signature),
        )
        hints = [x.id for x in store.studies.elsewhere(today, signature)]
        assert (store.studies.pick(today, signature) is None) == bool(signature.kernel)
        assert (study.id in hints) == bool(signature.kernel)
        assert store.studies.history(lineage(study))


@each_release
def test_its_tiles_still_match_and_compile(release, tiletune):
    """A model in the folder has its tiles beside it, under the same name."""
    models = {model.with_suffix(".json"): model for model in release.glob("*.mlir")}
    for file, model in ({release / "tiles.json": SMALL_NET} | models).items():
        tiles = json.loads(file.read_text())
        built = tiletune("compile", model, "--import-tiles", file, "-o", "out.vmfb", "--json").json
        named = [name for name, x in tiles["dispatches"].items() if "scheme" in x]
        # Among kernels, a transpose is no longer one of IREE's dispatches.
        transposes = [x for x in named if "_dispatch_" in x and "_transpose_" in x]
        gone = transposes if "kernels" in tiles.get("recipe", ()) else []
        assert built["tiled"] == len(named) - len(gone) > 0
        assert all(name in " ".join(built["warnings"]) for name in gone)
        assert tiles.get("runtime", {}).items() <= built["runtime"].items()


@each_release
def test_its_scheme_archive_imports(release, tiletune):
    count = len(json.loads((release / "schemes.json").read_text())["schemes"])
    assert (
        f"{count} of {count} are new" in tiletune("schemes", "import", release / "schemes.json").out
    )


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the module is for x86-64")
@pytest.mark.parametrize("release", RELEASES[2:], ids=lambda path: path.name)
def test_its_module_runs(release):
    a, b = normal(37, 256), normal(256, 192)
    np.testing.assert_allclose(load(release / "dynamic.vmfb")(a=a, b=b), a @ b, atol=1e-3)
