"""How long each page of the dashboard takes with a million trials stored."""

import os
import tempfile
from statistics import median

from benchmarks.populate import add_jobs, add_trials, add_winners
from benchmarks.tables import print_machine, print_table
from tests.support.servers import Starter
from tiletune.tuner.api import Tuner


def main():
    with tempfile.TemporaryDirectory() as folder, Starter() as start:
        os.environ["TILETUNE_DATA"] = folder
        tuner = Tuner(threads=1)
        studies = add_winners(tuner, 10_000)
        add_trials(tuner, studies[1:], each=99)
        add_trials(tuner, studies[:1], each=10_099)
        job, *_ = add_jobs(tuner, studies[:100], count=1000)
        pages = {
            "overview": "/",
            "overview, sorted and filtered": "/?models.sort=Model&models.filter=9",
            "model": f"/models/{job}",
            "dispatches": "/dispatches",
            "dispatches, sorted": "/dispatches?dispatches.sort=Speed-up",
            "dispatches, filtered": "/dispatches?dispatches.filter=x257x",
            "dispatch with 99 trials": f"/dispatches/{studies[1]}",
            "dispatch with 10,099 trials": f"/dispatches/{studies[0]}",
            "jobs": "/jobs",
            "job": f"/jobs/{job}",
            "history": "/history",
            "history of a scheme": f"/history/{studies[0]}",
        }
        http = start.service().http

        def row(name, path):
            times = [
                http.get(path).raise_for_status().elapsed.total_seconds() * 1e3 for _ in range(7)
            ]
            return name, *(f"{x:.0f}" for x in (median(times), max(times)))

        print_machine()
        print_table(["page", "median ms", "slowest ms"], (row(*page) for page in pages.items()))


if __name__ == "__main__":
    main()
