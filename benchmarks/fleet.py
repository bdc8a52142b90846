"""A fleet on real Redis and PostgreSQL, with workers whose measurement is a timed sleep."""

import os
import sys
import tempfile

from sqlalchemy import select

from benchmarks.tables import print_machine, print_table
from tests.support.servers import Starter, ended, wait_for
from tiletune.db.store import Store
from tiletune.db.tables import Trial

WORKERS = 16
NAMES = [f"matmul_transpose_b_1x{200 + 40 * n}x240_f64" for n in range(16)]


def run(seconds, trials):
    """Trials a second, from the start of the first to the end of the last."""
    with tempfile.TemporaryDirectory() as folder, Starter() as start:
        os.environ["TILETUNE_DATA"] = folder
        broker, database = start.redis().url, start.postgres().url
        server = start.service("--broker", broker, "--db", database)
        for _ in range(WORKERS):
            start.process(
                [sys.executable, "-m", "tests.support.odd_worker", broker, server.url, seconds]
            )
        wait_for(lambda: server.http.get("/v1/workers").json()["total"] == WORKERS)
        job = {"target": "snitch", "signatures": NAMES, "trials": trials}
        ended(server.http, server.http.post("/v1/jobs", json=job).json()["id"])
        ends = Store(database).database.all(select(Trial.created))
    return len(ends) / (max(ends) - min(ends) + seconds)


def main():
    busy, ceiling = run(seconds=1, trials=64), run(seconds=0, trials=128)
    print_machine()
    rows = [("1 s", f"{busy:.1f}", f"{busy / WORKERS:.0%}"), ("none", f"{ceiling:.0f}", "-")]
    print_table(["sleep a trial", f"trials a second, {WORKERS} workers", "efficiency"], rows)


if __name__ == "__main__":
    main()
