"""A Snitch worker that only sleeps: `python -m … BROKER SERVER SECONDS [DEADLY_SCHEME]`."""

import json
import os
import sys
import time
from pathlib import Path

from tiletune.models.work import Outcome
from tiletune.service.fleet.worker import FleetWorker
from tiletune.system.faults import MachineFault
from tiletune.tuner.api import Tuner


class SleepingWorker(FleetWorker):
    seconds, deadly = 0, None

    def measure(self, work, modules):
        for candidate in work.candidates:
            if candidate.scheme == self.deadly:
                os._exit(1)
            if Path("disk-is-full").exists():
                Path("disk-is-full").unlink()
                raise MachineFault("No space left on device")
            time.sleep(self.seconds)
            yield Outcome(trial=candidate.trial, status="ok", source="simulated", cycles=1000)


if __name__ == "__main__":
    broker, server, seconds, *deadly = sys.argv[1:]
    tuner = Tuner("snitch")
    worker = SleepingWorker(tuner.target, tuner.options, broker, server)
    worker.seconds, worker.deadly = float(seconds), json.loads(next(iter(deadly), "null"))
    worker.run()
